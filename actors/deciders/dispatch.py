"""Finds the one function that reacts to each input, and the one that serves each host call."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from types import ModuleType

from reprise.actors import deciders
from reprise.actors.deciders.serving import Asked, Refusal
from reprise.events.base import Decision, Input, Tagged, kinds
from reprise.events.host_calls import DecidedCall
from reprise.events.kernel import HostCalled
from reprise.events.record import Record
from reprise.projections.session import Session

Table = dict[type[Tagged], Callable[..., list[Decision]]]


def table_of(modules: Iterable[ModuleType]) -> Table:
    """The `on_<input>` and `serve_<call>` functions of these modules, by the struct that each takes.

    Raises TypeError for a function that would never be called: the second of its name, or one named after nothing.
    """
    by_name = {f"on_{kind.tag()}": kind for kind in kinds(Input)}
    by_name |= {f"serve_{kind.tag()}": kind for kind in kinds(DecidedCall)}
    table: Table = {}
    for module in modules:
        for name, function in vars(module).items():
            if name in by_name:
                first = table.setdefault(by_name[name], function)
                if first is not function:
                    raise TypeError(f"{name} is in both {first.__module__} and {module.__name__}: make them one")
            elif name.startswith(("on_", "serve_")):
                raise TypeError(f"{module.__name__}.{name} is named after no input and no host call")
    return table


@functools.cache
def table() -> Table:
    """The table of every module in this folder. It is built on first use, when all of them can be imported.

    The folders below it hold other actors' deciders.
    """
    found_here = pkgutil.iter_modules(deciders.__path__)
    names = [f"{deciders.__name__}.{module.name}" for module in found_here if not module.ispkg]
    modules = [importlib.import_module(name) for name in names]
    found = table_of(modules)
    for kind in kinds(DecidedCall):
        if kind not in found:
            raise TypeError(f"no decider has a function serve_{kind.tag()}")
    return found


def react(state: Session, record: Record) -> list[Decision]:
    """The decisions that follow directly from an input that has just been applied."""
    reaction = table().get(type(record.event))
    if reaction is None:
        return []
    return reaction(state, record.event, record)


def on_host_called(state: Session, event: HostCalled, record: Record) -> list[Decision]:
    asked = Asked(event.ticket, record.id)
    serve = table()[type(event.call)]
    try:
        if event.call.starts_work and state.turn.halted:
            raise Refusal("stopped", "this session has been stopped")
        if event.schema_fault:
            raise Refusal("bad_schema", event.schema_fault)
        return serve(state, event.call, asked)
    except Refusal as refusal:
        return [asked.refuse(refusal)]

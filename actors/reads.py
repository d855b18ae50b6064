"""What a cell may learn from the log beyond its session's own state: history, and the other agents."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import trio
from msgspec.structs import replace

from reprise.actors.addresses import REFINER
from reprise.actors.deciders.harness_checks import Withheld
from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError
from reprise.events.host_calls import ListAgents, Peek, ReadHistory, Send
from reprise.events.messages.refiner import Caller, WantWithheld
from reprise.events.record import Record
from reprise.events.session import ChildSpawned
from reprise.events.storage import queries
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.events.text import shorten
from reprise.events.values import Rights
from reprise.events.views import SessionRow
from reprise.projections.history import TYPES, Entry, entry
from reprise.projections.session import Session

PAGE_ENTRIES, PAGE_CHARS = 2000, 4_000_000
STRETCH_EVENTS = 10_000
MAX_OTHER_TREES = 50
PEEK_ENTRIES = 8
_LISTS = ("allow_read", "allow_write", "allow_hosts", "env", "mcp")
Read = ReadHistory | ListAgents | Peek


async def read(runtime: Runtime, caller: Caller, state: Session, call: Read) -> Any:
    if isinstance(call, ListAgents):
        return _agents(runtime.log, caller)
    if isinstance(call, ReadHistory) and not call.elsewhere:
        return page_of(filter(None, map(entry, lineage(runtime.log, state.id, call.after, types=TYPES))))
    withheld = msgspec.convert(await runtime.post.ask(REFINER, WantWithheld(caller)), dict[str, Withheld])
    if isinstance(call, ReadHistory):
        return await _elsewhere(runtime, caller.project, state.id, call, withheld)
    row = _find(runtime.log, state, call.name)
    latest = runtime.log.latest(row.id, PEEK_ENTRIES, types=TYPES)
    lines = [f"#{item.id} {item.kind}: {shorten(item.text, 600)}" for item in _foreign(runtime, latest, withheld)]
    return "\n".join([f"{row.name} is {row.status}, after {row.steps} steps.", *reversed(lines)])


async def _elsewhere(
    runtime: Runtime, project: str, session: str, call: ReadHistory, withheld: dict[str, Withheld]
) -> list[Entry]:
    """It jumps over what other projects logged, and lets the other actors run after each stretch of the log."""
    after = call.after
    while first := queries.next_event_elsewhere(runtime.log, project, session, after):
        after = first + STRETCH_EVENTS
        records = queries.events_elsewhere(runtime.log, project, session, first, after, TYPES, call.holding)
        if page := page_of(_foreign(runtime, records, withheld)):
            return page
        await trio.lowlevel.checkpoint()
    return []


def page_of(entries: Iterable[Entry]) -> list[Entry]:
    """An empty page is the end."""
    page, chars = [], 0
    for item in entries:
        page.append(item)
        if (chars := chars + len(item.text)) > PAGE_CHARS or len(page) == PAGE_ENTRIES:
            break
    return page


def _foreign(runtime: Runtime, records: Iterable[Record], withheld: dict[str, Withheld]) -> Iterator[Entry]:
    """Entries of other sessions, less any that would teach a change to H that was not accepted."""
    find = functools.cache(runtime.log.session)
    for record in records:
        if (item := entry(record)) and (row := find(item.session)) and row.status != "removed":
            if item.whole:  # a kernel can read only its own tree's store
                item = replace(item, text=runtime.home.store(row.tree).path(item.whole).read_text("utf-8"), whole="")
            if item.kind == "user" or row.tree not in withheld or not withheld[row.tree].covers(record, item.text):
                yield item


def _agents(log: Log, caller: Caller) -> list[dict[str, Any]]:
    others = queries.latest_other_roots(log, caller.project, caller.tree, MAX_OTHER_TREES)
    rows = log.sessions(tree=caller.tree, abandoned=False) + others
    names = {row.id: row.name for row in rows}
    return [
        {"name": row.name, "id": row.id, "parent": names.get(row.parent or ""), "status": row.status, "cost": row.cost}
        for row in rows
    ]


def addressed(runtime: Runtime, state: Session, call: Send) -> Send:
    """The same call with an id for the name, if this session may write to that one."""
    if child := state.family.children.get(call.to):
        return replace(call, to=child.spawn.id)
    row = _find(runtime.log, state, call.to)
    if row.id == state.id:
        raise RepriseError("that is your own name")
    # Any agent of a tree can pass words on to its root, so the root's rights are the ones that count.
    if row.tree != state.setup.tree and not within(runtime.log.config(row.tree).rights, state.config.rights):
        raise RepriseError(f"{row.name} has rights that you do not have, so only the user can write to it")
    return replace(call, to=row.id, asleep=not runtime.trees.is_awake(row.tree))


def within(inner: Rights, outer: Rights) -> bool:
    """Whether the first may do nothing that the second may not."""
    if "off" in (inner.sandbox, outer.sandbox):
        return outer.sandbox == "off" and {*inner.env, *inner.mcp} <= {*outer.env, *outer.mcp}
    flags = inner.allow_net <= outer.allow_net and inner.allow_gpu <= outer.allow_gpu
    lists = all(set(getattr(inner, name)) <= set(getattr(outer, name)) for name in _LISTS)
    return flags and lists and (inner.read_only or (not outer.read_only and inner.workspace == outer.workspace))


def _find(log: Log, state: Session, name: str) -> SessionRow:
    setup = state.setup
    if name == "parent" and not setup.parent:
        raise RepriseError("you have no parent: your final reply goes to the user")
    rows = queries.addressable(log, setup.project, name, setup.parent if name == "parent" else name)
    for nearest in (
        [row for row in rows if row.parent == state.id],
        [row for row in rows if row.tree == setup.tree and row.parent == setup.parent],
        [row for row in rows if row.tree == setup.tree],
        rows,
    ):
        if len(nearest) == 1:
            return nearest[0]
        if nearest:
            raise RepriseError(f"several agents are named {name!r}: use an id from agents.list()")
    if any(getattr(spawn.event, "name", "") == name for spawn in log.stream(setup.parent or "", types=[ChildSpawned])):
        raise RepriseError(
            f"{name} has not started yet: try again once agents.list() has it, or go through your parent"
        )
    raise RepriseError(f"this project has no agent named {name!r}: see agents.list()")

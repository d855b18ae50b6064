"""Sub-agents: a child is a session with a parent, and the two only ever exchange letters."""

import hashlib
from pathlib import PurePosixPath

from msgspec.structs import replace

from reprise.actors.deciders.schemas import schema_fault
from reprise.events.base import Decision
from reprise.events.config import Config, Limits
from reprise.events.host_calls import Spawn
from reprise.events.kernel import HostAnswered
from reprise.events.record import Record
from reprise.events.session import ChildAnswered, ChildSpawned, ConfigChanged, MessageReceived, MessageSent
from reprise.projections.family import Child
from reprise.projections.session import Session

MAX_WORKING = 40  # for each parent; the rest queue, which bounds the kernels that run at once
MAX_CHILDREN = 10_000


class Refusal(Exception):
    """A host call that is not granted. The cell gets the text as an exception."""


def find(state: Session, name: str) -> Child:
    if name not in state.family.children:
        raise Refusal(f"you have no child named {name!r}: rlm.children() lists them")
    return state.family.children[name]


def choose_model(state: Session, model: str | None) -> str:
    if model and model != state.config.model and model.startswith("script:"):
        raise Refusal("only the user can choose a scripted model, since it runs outside the sandbox")
    return state.config.model if state.config.script else model or state.config.model


def spawn(state: Session, call: Spawn, event_id: int) -> ChildSpawned:
    config, children = state.config, state.family.children
    name = call.name or f"{state.setup.name[:50]}.{len(children) + 1}"
    if state.setup.depth >= config.max_depth:
        raise Refusal(f"the depth limit ({config.max_depth}) is reached: do the work here, or use llm()")
    if name in children or name in ("parent", "user", state.setup.name):
        raise Refusal(f"the name {name!r} is taken: choose another, or find that child in rlm.children()")
    if len(children) >= MAX_CHILDREN:
        raise Refusal(f"a session may have {MAX_CHILDREN:,} children")
    cwd = PurePosixPath(call.cwd or config.cwd)
    if ".." in cwd.parts or not any(map(cwd.is_relative_to, (config.rights.workspace, *config.rights.allow_write))):
        raise Refusal(f"cwd must be inside the workspace, {config.rights.workspace}")
    if fault := schema_fault(call.schema):
        raise Refusal(fault)
    model = choose_model(state, call.model)
    child = replace(
        config,
        model=model,
        effort=call.effort or (config.effort if model == config.model else ""),
        cwd=str(cwd),
        schema=call.schema,
        gates=(),
        limits=Limits(cost=call.max_cost),
        rights=replace(config.rights, read_only=config.rights.read_only or call.read_only),
    )
    id = hashlib.sha256(f"{state.id}/{event_id}".encode()).hexdigest()[:12]
    return ChildSpawned(id, name, call.task, child, call.context, call.read_only)


def inherit(parent: Config, spawned: ChildSpawned) -> Config:
    """A child's set-up under its parent's present rights, which may have changed since the spawn."""
    rights = replace(parent.rights, read_only=parent.rights.read_only or spawned.read_only)
    return replace(
        spawned.config,
        rights=rights,
        detached=parent.detached,
        max_depth=parent.max_depth,
        refine=parent.refine,
        endpoints=parent.endpoints,
    )


def start(state: Session, child: Child) -> list[Decision]:
    if child.started:
        return []
    spawned = child.spawn
    created = replace(
        state.setup,
        name=spawned.name,
        config=inherit(state.config, spawned),
        parent=state.id,
        depth=state.setup.depth + 1,
        context=spawned.context,
        origin=None,
    )
    task = MessageReceived("parent", spawned.task, state.setup.name)
    return [MessageSent(spawned.id, created), MessageSent(spawned.id, task)]


def start_queued(state: Session) -> list[Decision]:
    family = state.family
    if not family.queued or family.paused or len(family.working) >= MAX_WORKING:
        return []
    child = family.children[next(iter(family.queued))]
    return start(state, child) or [
        MessageSent(child.spawn.id, MessageReceived("parent", "Carry on with your task.", state.setup.name))
    ]


def on_config_changed(state: Session, event: ConfigChanged, record: Record) -> list[Decision]:
    spawns = (child.spawn for child in state.family.children.values() if child.started)
    return [MessageSent(s.id, ConfigChanged(new)) for s in spawns if (new := inherit(event.config, s)) != s.config]


def answer_waiters(state: Session) -> list[Decision]:
    decisions: list[Decision] = []
    for name in state.family.ready:
        child = state.family.children[name]
        answer = child.answer
        assert answer
        # A task left over from an earlier cell shows the model nothing, so the answer must still come as a message.
        in_cell = any(state.family.asked_in[ticket] == state.kernel.cell for ticket in state.family.awaited[name])
        collected = child.answer_id if state.kernel.cell and in_cell else 0
        value = answer.text if child.spawn.config.schema is None else answer.data
        error = "" if answer.status == "done" else f"{name} ended without an answer ({answer.status}): {answer.text}"
        decisions += [HostAnswered(t, None if error else value, error, collected) for t in state.family.awaited[name]]
    return decisions


def report_to_parent(state: Session) -> list[Decision]:
    family, turn, parent = state.family, state.turn, state.setup.parent
    if not (parent and family.owes_answer and turn.ended) or turn.open or family.busy or state.jobs.busy:
        return []
    if (family.unheard or any(job.wait for job in state.jobs.unheard.values())) and not turn.halted:
        return []
    upto = (
        0 if any(state.inbox.waiting[id].sender == "parent" for id in state.inbox.orders) else state.inbox.from_parent
    )
    answer = ChildAnswered(
        state.setup.name, turn.ended.status, turn.ended.text, upto, turn.ended.data, state.inbox.hops
    )
    return [MessageSent(parent, answer)]

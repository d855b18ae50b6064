"""What a cell may learn from the log beyond its session's own state: history, and the other agents."""

from typing import Any

from msgspec.structs import replace

from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError
from reprise.events.host_calls import ListAgents, Peek, ReadHistory, Send
from reprise.events.index import Row
from reprise.events.log import Log
from reprise.events.session import ConfigChanged, SessionCreated
from reprise.events.text import shorten
from reprise.events.values import Rights
from reprise.projections.history import TYPES, Entry, entry
from reprise.projections.session import Session

PAGE_ENTRIES, PAGE_CHARS = 2000, 4_000_000
MAX_OTHER_TREES = 50
PEEK_ENTRIES = 8


def history(runtime: Runtime, state: Session, call: ReadHistory) -> list[Entry]:
    """The next page of entries. An empty one is the end."""
    if call.elsewhere:
        others = "+session in (select id from sessions where project = ? and id != ?) and id > ?"
        records = runtime.log.select(others, state.setup.project, state.id, call.after, types=TYPES)
    else:
        records = runtime.log.stream(state.id, call.after, types=TYPES)
    page, chars = [], 0
    for item in filter(None, map(entry, records)):
        if item.whole and call.elsewhere and (row := runtime.log.session(item.session)):
            # A kernel can read only its own tree's store.
            item = replace(item, text=runtime.home.store(row.tree).path(item.whole).read_text("utf-8"), whole="")
        page.append(item)
        if (chars := chars + len(item.text)) > PAGE_CHARS or len(page) == PAGE_ENTRIES:
            break
    return page


def read(runtime: Runtime, state: Session, call: ListAgents | Peek) -> Any:
    if isinstance(call, ListAgents):
        others = runtime.log.sessions(
            "project = ? and tree != ? and parent is null", state.setup.project, state.setup.tree
        )
        rows = runtime.log.sessions("tree = ?", state.setup.tree) + others[-MAX_OTHER_TREES:]
        names = {row.id: row.name for row in rows}
        return [
            {
                "name": row.name,
                "id": row.id,
                "parent": names.get(row.parent or ""),
                "status": row.status,
                "cost": row.cost,
            }
            for row in rows
        ]
    row = _find(runtime.log, state, call.name)
    latest = runtime.log.select("session = ?", row.id, types=TYPES, order=f"id desc limit {PEEK_ENTRIES}")
    lines = [f"#{item.id} {item.kind}: {shorten(item.text, 600)}" for item in filter(None, map(entry, latest))]
    return "\n".join([f"{row.name} is {row.status}, after {row.steps} steps.", *reversed(lines)])


def addressed(runtime: Runtime, state: Session, call: Send) -> Send:
    """The same call with an id for the name, if this session may write to that one."""
    if child := state.family.children.get(call.to):
        return replace(call, to=child.spawn.id)
    row = _find(runtime.log, state, call.to)
    if row.id == state.id:
        raise RepriseError("that is your own name")
    if row.tree != state.setup.tree:
        setup = runtime.log.last(row.id, SessionCreated, ConfigChanged)
        assert setup and isinstance(setup.event, SessionCreated | ConfigChanged)
        if not within(setup.event.config.rights, state.config.rights):
            raise RepriseError(f"{row.name} has rights that you do not have, so only the user can write to it")
    return replace(call, to=row.id)


def within(inner: Rights, outer: Rights) -> bool:
    """Whether the first may do nothing that the second may not."""
    if "off" in (inner.sandbox, outer.sandbox):
        return outer.sandbox == "off" and set(inner.env) <= set(outer.env)
    flags = inner.allow_net <= outer.allow_net and inner.allow_gpu <= outer.allow_gpu
    lists = all(set(getattr(inner, name)) <= set(getattr(outer, name)) for name in ("allow_read", "allow_write", "env"))
    return flags and lists and (inner.read_only or (not outer.read_only and inner.workspace == outer.workspace))


def _find(log: Log, state: Session, name: str) -> Row:
    setup = state.setup
    if name == "parent" and not setup.parent:
        raise RepriseError("you have no parent: your final reply goes to the user")
    rows = log.sessions(
        "(name = ? or id = ?) and project = ?", name, setup.parent if name == "parent" else name, setup.project
    )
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
    raise RepriseError(f"this project has no agent named {name!r}: see agents.list()")

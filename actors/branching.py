"""Forks, rewinds, imports and removals: the changes that reach a whole tree at once, each in one transaction."""

import itertools
import time
from pathlib import Path

from msgspec.structs import replace

from reprise.actors import addresses, janitor
from reprise.actors.addresses import REFINER
from reprise.actors.deciders.session import advance
from reprise.actors.files import file_clock
from reprise.actors.runtime import Runtime
from reprise.events import harness
from reprise.events.base import Event
from reprise.events.errors import RepriseError, UsageError
from reprise.events.messages.control import Branch, Collect, Import, Remove, Settle
from reprise.events.messages.files import SaveFiles, Working
from reprise.events.messages.refiner import Amend
from reprise.events.messages.session import Leave
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    SessionCreated,
    SessionRemoved,
    SessionRenamed,
    SessionRewound,
    TreeImported,
)
from reprise.events.storage.lineage import lineage
from reprise.kernel_bridge.files.checkpoints import Blob
from reprise.projections.files import path_of
from reprise.projections.session import Session, apply, fold


async def evict(runtime: Runtime, tree: str) -> None:
    """End the tree's actors, and with them its kernels and all that they started."""
    if runtime.trees.is_awake(tree) and not runtime.log.quiet(tree):
        raise RepriseError("the session is still at work: stop it first")
    for address in [*(addresses.session(row.id) for row in runtime.log.sessions(tree=tree)), addresses.ledger(tree)]:
        if runtime.post.is_running(address):
            await runtime.post.ask(address, Leave())
    await runtime.commit([])


async def on_settle(runtime: Runtime, request: Settle) -> int:
    log, tree = runtime.log, request.tree
    if request.evict:
        await evict(runtime, tree)
    save = SaveFiles(log.last_id(), tree, log.find(tree).workspace, request.if_working)
    if await runtime.post.ask(addresses.files(tree), save) is None:
        return 0
    return max(record.id for row in log.sessions(tree=tree) if (record := log.last(row.id)))


async def on_branch(runtime: Runtime, request: Branch) -> int:
    log, tree = runtime.log, request.tree
    if log.session(tree):
        if not request.since:
            return 0  # this fork was made just before a crash
        await evict(runtime, tree)
        if any(log.tree(tree, request.since)):
            raise RepriseError("the session has moved on since the preview: nothing was changed, so try again")
        await _restore_files(runtime, request)
    proposals = [amendment for amendment in request.amendments if isinstance(amendment, harness.HarnessProposed)]
    for amendment in request.amendments[: len(request.amendments) - len(proposals)]:
        await runtime.post.ask(REFINER, Amend(amendment, tell=False))
    records: list[Record] = []
    states = {id: _state_for(runtime, id, events[0]) for id, events in request.sessions.items()}
    for id, events in request.sessions.items():
        for event in events:
            record, state = runtime.stamp(id, event), states[id]
            if state and isinstance(event, BranchStarted):
                records += advance(state, record, runtime.next_id)
                continue
            records.append(record)
            if state:
                apply(state, record)
    await runtime.commit(records)
    for amendment in proposals:  # their sessions exist only now
        await runtime.post.ask(REFINER, Amend(amendment, tell=False))
    for letter in log.letters(tree) if runtime.trees.is_awake(tree) else ():
        runtime.forward(letter)
    return records[0].id


def _state_for(runtime: Runtime, session: str, jump: Event) -> Session | None:
    if isinstance(jump, SessionRewound):
        return fold(lineage(runtime.log, session, upto=jump.to))
    if isinstance(jump, SessionCreated) and (origin := jump.origin):
        return fold(lineage(runtime.log.archive(origin.archive), origin.session, upto=origin.at))
    return None


async def _restore_files(runtime: Runtime, request: Branch) -> None:
    """What a rewind does to the files is the tree's own change, so that a later rewind can take it back."""
    changes = {path_of(key): blob and Blob(*blob) for key, blob in request.files.items()}
    workspace, files = Path(runtime.log.find(request.tree).workspace), addresses.files(request.tree)
    runtime.post.send(files, request)
    await runtime.post.ask(files, SaveFiles(request.since, request.tree, str(workspace)))
    runtime.post.send(files, Working("rewind", since=file_clock()))
    try:
        await runtime.blocking(runtime.checkpoints.apply, workspace, changes, set(map(path_of, request.private)))
    finally:
        runtime.post.send(files, Working("rewind", until=time.time()))
        await runtime.post.ask(files, SaveFiles(runtime.log.last_id() + 1, request.tree, str(workspace)))


async def on_import(runtime: Runtime, request: Import) -> None:
    """Ids are moved past this home's own by one offset. The streams that only support the tree get names of their own."""
    records, tree = request.records, request.tree
    members = {r.session for r in records if isinstance(r.event, SessionCreated) and r.event.tree == tree}
    if taken := next(filter(None, map(runtime.log.session, (tree, *members))), None):
        raise UsageError(
            f"this session is already here, as {taken.name}"
            if taken.status != "removed"
            else "forks of this session are still here: remove them first"
        )
    name = next(r.event.name for r in records if r.session == tree and isinstance(r.event, SessionCreated))
    offset = max(0, runtime.next_id() - records[0].id)
    moved = [
        replace(
            r,
            id=r.id + offset,
            cause=r.cause and r.cause + offset,
            session=r.session if r.session in members else f"{r.session}@{tree}",
        )
        for r in records
    ]
    runtime.next_id = itertools.count(moved[-1].id + 1).__next__
    moved.append(runtime.stamp(tree, TreeImported(offset, moved[0].id)))
    if runtime.log.sessions(name=name, roots=True):
        moved.append(runtime.stamp(tree, SessionRenamed(f"{name[:50]}-{tree[:4]}")))
    await runtime.commit(moved)


async def on_remove(runtime: Runtime, request: Remove) -> None:
    tree = request.tree
    await evict(runtime, tree)
    runtime.trees.put_to_sleep(tree)
    await runtime.commit([runtime.stamp(row.id, SessionRemoved()) for row in runtime.log.sessions(tree=tree)])
    await janitor.collect(runtime, thorough=False)


async def on_collect(runtime: Runtime, request: Collect) -> int:
    return await janitor.collect(runtime)

"""Freeing what nothing needs, and keeping the stores under their cap."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import trio

from reprise.actors import addresses
from reprise.actors.addresses import JOURNAL, REFINER
from reprise.actors.runtime import Runtime
from reprise.events import harness
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.kernel import FilesSaved
from reprise.events.messages.journal import Blank
from reprise.events.messages.refiner import Reload
from reprise.events.session import MessageSent, TreeImported
from reprise.events.storage import queries
from reprise.events.storage.lineage import spans
from reprise.events.storage.log import Log
from reprise.events.storage.references import StoreReferences
from reprise.kernel_bridge.files.checkpoints import Checkpoints

PERIOD_S = 20.0
YOUNG_S = 3600.0  # a value is stored a moment before the event that names it
LOW_WATER = 0.8


async def keep_under_cap(runtime: Runtime) -> None:
    seen, pause_s = runtime.log.last_id(), PERIOD_S
    while True:
        await trio.sleep(pause_s)
        if seen != (seen := runtime.log.last_id()):
            started = trio.current_time()
            if (
                await trio.to_thread.run_sync(stored_bytes, runtime.home, abandon_on_cancel=True)
                > runtime.tuning.store_bytes
            ):
                with contextlib.suppress(RepriseError):  # `reprise gc` shows the reason
                    await collect(runtime)
            pause_s = max(PERIOD_S, 100 * (trio.current_time() - started))


async def collect(runtime: Runtime, thorough: bool = True) -> int:
    """Returns the bytes that were freed. Unless `thorough`, the stores of living trees are read only if over the cap."""
    if queries.removed_sessions(runtime.log):
        streams, ids = _unneeded(runtime.log)
        await runtime.post.ask(JOURNAL, Blank(streams, ids))
        if ids:
            await runtime.post.ask(REFINER, Reload())
    awake = {row.tree for row in runtime.log.sessions() if runtime.post.is_running(addresses.session(row.id))}
    async with runtime.no_captures():
        return await trio.to_thread.run_sync(_sweep, runtime.home, runtime.tuning.store_bytes, awake, thorough)


def _unneeded(log: Log) -> tuple[dict[str, int], list[int]]:
    """Of what was removed: each stream with the last event that a fork still needs, and events of the harness stream."""
    removed = queries.removed_sessions(log)
    keep = dict.fromkeys(removed, 0)
    archives = set()
    for row in queries.forks(log):
        for span in spans(log, row.id, rewinds=False)[:-1]:
            if span.log is not log:
                archives.add(span.log.imported)
            elif span.session in keep:
                keep[span.session] = max(keep[span.session], span.upto)
    for tree in set(removed.values()):
        if log.last(tree, TreeImported):
            keep |= dict.fromkeys(queries.imported_streams(log, tree), 0)
    keep = {s: upto for s, upto in keep.items() if removed.get(s, s.partition("@")[2]) not in archives}
    types = harness.HarnessProposed, harness.HarnessJudged, harness.HarnessForked, MessageSent
    records = list(log.stream(harness.STREAM, types=types))
    accepted = {
        r.event.change for r in records if isinstance(r.event, harness.HarnessJudged) and r.event.status == "accepted"
    }
    ids: set[int] = set()
    for record in records:
        match event := record.event:
            case harness.HarnessProposed() if event.session in removed and (event.joins or record.id) not in accepted:
                ids.add(record.id)
            case harness.HarnessJudged(change=change) if change in ids:
                ids.add(record.id)
            case harness.HarnessForked(tree=session) | MessageSent(to=session) if session in removed:
                ids.add(record.id)
    return keep, sorted(ids)


def _files(folder: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                yield Path(entry.path), entry.stat(follow_symlinks=False)


def stored_bytes(home: Home) -> int:
    stores = (tree / "store" for tree, _ in _files(home.folder / "trees"))
    sizes = {stat.st_ino: stat.st_size for store in stores for _, stat in _files(store)}  # forks share files
    return sum(sizes.values()) + Checkpoints(home.checkpoints).size_bytes()


def _sweep(home: Home, cap_bytes: int, awake: set[str], thorough: bool) -> int:
    before, checkpoints = stored_bytes(home), Checkpoints(home.checkpoints)
    old_variables: list[tuple[float, int, Path]] = []
    with contextlib.closing(Log.open(home.log)) as log:
        trees = {row.id for row in log.sessions(roots=True)}
        for folder, stat in _files(home.folder / "trees"):
            if folder.name not in trees:
                # With no event at all, it may be that of a command which is still storing its context.
                if time.time() - stat.st_mtime > YOUNG_S or log.last(folder.name) or log.last(f"removed/{folder.name}"):
                    _delete(folder)
                continue
            if not (thorough or before > cap_bytes) or not any(_files(folder / "store")):
                continue
            held = StoreReferences.of(log.archive(folder.name), folder.name)
            for path, file in _files(folder / "store"):
                if path.name in held.past and path.name not in held.needed:
                    old_variables.append((file.st_mtime, file.st_size, path))
                elif path.name not in held.needed and (
                    folder.name not in awake or time.time() - file.st_mtime > YOUNG_S
                ):
                    _delete(path)
        saves = [
            [
                r.event.checkpoint
                for r in log.tree(t, types=[FilesSaved])
                if isinstance(r.event, FilesSaved) and r.event.checkpoint
            ]
            for t in trees
        ]
    checkpoints.prune(id for ids in saves for id in ids)
    total = stored_bytes(home)
    excess = total - cap_bytes * LOW_WATER if total > cap_bytes else 0
    for _, size, path in sorted(old_variables):
        if excess > 0:
            path.unlink()
            excess -= size
    while excess > 0 and any(len(ids) > 2 for ids in saves):  # the older half goes, but never a tree's first or last
        saves = [ids[:1] + ids[max(2, len(ids) // 2) :] if len(ids) > 2 else ids for ids in saves]
        excess -= checkpoints.prune(id for ids in saves for id in ids)
    return max(0, before - stored_bytes(home))


def _delete(path: Path) -> None:
    """Cells may have left folders that nobody can write to, as Go's module cache does."""
    if path.is_symlink() or not path.is_dir():
        return path.unlink()
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    shutil.rmtree(path)

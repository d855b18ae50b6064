"""Freeing what nothing needs, and keeping the stores under their cap.

All that reads much runs in a thread, on a connection of its own. The journal rewrites the log, in short steps.
"""

import logging

import trio

from reprise.actors.addresses import JOURNAL, REFINER
from reprise.actors.loading import read_log
from reprise.actors.runtime import Runtime
from reprise.actors.sweep import Swept, stored_bytes, sweep
from reprise.events.errors import RepriseError
from reprise.events.messages.journal import EmptyWal
from reprise.events.messages.refiner import Reload
from reprise.events.storage import removal

PERIOD_S = 20.0
PAUSE_RATIO = 100  # between two checks of the cap pass at least this many times what one took
READER_S = 30.0  # how long a removal waits for readers to leave the WAL
READER_POLL_S = 0.1
logger = logging.getLogger(__name__)


async def keep_under_cap(runtime: Runtime) -> None:
    """Check the size of the stores whenever the log has grown. Warn once of each reason why they stay too large."""
    seen = runtime.log.last_id()
    pause_s = PERIOD_S
    warned = ""
    while True:
        await trio.sleep(pause_s)
        if runtime.log.last_id() == seen:
            continue
        seen = runtime.log.last_id()
        started = trio.current_time()
        obstacle = await _enforce_cap(runtime)
        if obstacle and obstacle != warned:
            logger.warning("the stores in %s stay over `store_gb`: %s", runtime.home.folder, obstacle)
        warned = obstacle
        pause_s = max(PERIOD_S, PAUSE_RATIO * (trio.current_time() - started))


async def _enforce_cap(runtime: Runtime) -> str:
    """Free space if the stores are over their cap. Return why they still are, or ""."""
    cap_bytes = runtime.tuning.store_bytes
    try:
        if await runtime.blocking(stored_bytes, runtime.home) <= cap_bytes:
            return ""
        swept = await _sweep(runtime, thorough=True)
    except (RepriseError, OSError) as error:
        return str(error)
    if swept.left_bytes <= cap_bytes:
        return ""
    return "sessions need all that is left, so remove some with `reprise rm`"


async def collect(runtime: Runtime, thorough: bool = True) -> int:
    """Erase what removed sessions have left, free what nothing needs, and return the bytes freed in the stores.

    Unless `thorough`, the stores of living trees are read only if they are over the cap.
    """
    erasing = removal.ever_removed(runtime.log)
    if erasing:
        await _erase(runtime)
    try:
        swept = await _sweep(runtime, thorough)
    except (RepriseError, OSError):
        if erasing:  # on a full disk, too, no copy of a removed event is to stay
            await _empty_wal(runtime)
        raise
    if erasing:
        await _empty_wal(runtime)
    return swept.freed_bytes


async def _erase(runtime: Runtime) -> None:
    """Blank the events of removed sessions, and then delete the blobs that only those named."""
    async with runtime.sweeping:  # a plan would be stale if another were carried out meanwhile
        plan: removal.RemovalPlan = await runtime.blocking(read_log, runtime.home.log, removal.plan)
        try:
            for step in plan.steps:
                await runtime.post.ask(JOURNAL, step)
        finally:
            if plan.changes_harness:  # also after a step that failed, since earlier ones did not
                await runtime.post.ask(REFINER, Reload())
        for step in await runtime.blocking(read_log, runtime.home.log, removal.unused_blobs):
            await runtime.post.ask(JOURNAL, step)


async def _empty_wal(runtime: Runtime) -> None:
    deadline = trio.current_time() + READER_S
    while not await runtime.post.ask(JOURNAL, EmptyWal()):
        if trio.current_time() >= deadline:
            raise RepriseError(
                "another program is reading the log, so a copy remains in its WAL: close it, and run `reprise gc`"
            )
        await trio.sleep(READER_POLL_S)


async def _sweep(runtime: Runtime, thorough: bool) -> Swept:
    async with runtime.no_captures():
        rows = map(runtime.log.session, runtime.post.running("session"))
        at_work = {row.tree for row in rows if row}
        # This thread is never abandoned, since no checkpoint may be made while it runs.
        return await trio.to_thread.run_sync(sweep, runtime.home, runtime.tuning.store_bytes, at_work, thorough)

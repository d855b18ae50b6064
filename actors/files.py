"""The actor that checkpoints one tree's workspace, and tells the tree's own edits from everyone else's."""

import math
import os
import sys
import time
from pathlib import Path

import trio
from msgspec.structs import replace

from reprise.actors.post import Mailbox
from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError
from reprise.events.kernel import FilesSaved
from reprise.events.messages.base import Reply
from reprise.events.messages.control import Branch
from reprise.events.messages.files import SaveFiles, Working
from reprise.kernel_bridge.files import disk
from reprise.projections.files import Files, path_of

IDLE_S = 60.0
POLL_RATIO = 10
_REALTIME_COARSE = 5


def file_clock() -> float:
    """No file that is changed from now on gets an earlier time than this. Linux stamps files by a coarser clock."""
    return time.clock_gettime(_REALTIME_COARSE) if sys.platform == "linux" else time.time()


class FilesActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, tree: str) -> None:
        self.runtime, self.mailbox = runtime, mailbox
        self.files = Files(runtime.log.tree(tree, types=[FilesSaved]))
        self.retry_at = self.saved_at = -math.inf
        self.cost_s = 0.0
        self.since: dict[str, float] = {}  # the workers that may be writing now
        self.write_intervals: list[tuple[float, float]] = []  # when others were, since the last checkpoint
        self.unattended: set[str] = set()
        self.unsure = False
        self.at_risk: set[str] = set()  # what a rewind will overwrite. The next checkpoint takes it, even if ignored

    async def run(self) -> None:
        """Requests that come together share one checkpoint."""
        requests: list[SaveFiles] = []
        while True:
            with trio.move_on_after(IDLE_S) as nap:
                message = await self.mailbox.receive()
                if isinstance(message, SaveFiles) and self.skips(message):
                    self.runtime.post.offer(message.reply_to, Reply())
                elif isinstance(message, SaveFiles):
                    requests.append(message)
                    self.at_risk.update(map(path_of, message.also))
                elif isinstance(message, Working):
                    self.note(message)
                elif isinstance(message, Branch):
                    self.at_risk = set(map(path_of, message.files))
            if requests and self.mailbox.empty:
                async with self.runtime.captures:
                    await self.save(requests)
                requests = []
            elif nap.cancelled_caught and self.mailbox.empty and not self.working:
                return

    @property
    def working(self) -> bool:
        return bool(self.since or self.write_intervals or self.unsure)

    def skips(self, request: SaveFiles) -> bool:
        if request.also:
            return False
        if request.poll:
            return bool(self.since) or time.time() < self.saved_at + POLL_RATIO * self.cost_s
        if request.within_s is not None:
            return bool(self.since) or self.cost_s > request.within_s
        return request.if_working and not self.working

    def note(self, message: Working) -> None:
        if message.unattended:
            (self.unattended.add if message.until is None else self.unattended.discard)(message.worker)
            self.unsure |= bool(self.unattended)
            return
        if message.since is not None:
            self.since.setdefault(message.worker, message.since)
        if message.until is not None and message.worker in self.since:
            self.write_intervals.append((self.since.pop(message.worker), message.until))

    async def save(self, requests: list[SaveFiles]) -> None:
        last, started = max(requests, key=lambda request: request.moment), time.time()
        try:
            if trio.current_time() < self.retry_at:
                raise RepriseError(self.files.error)
            saved, times = await self.runtime.blocking(self.capture, last)
        except RepriseError as error:
            # A workspace that is too large is slow to refuse, and no step should wait for that again and again.
            self.retry_at = max(self.retry_at, trio.current_time() + 100 * (time.time() - started))
            saved, times = FilesSaved("", last.moment, error=str(error)), {}
        # A cell may have started while the workspace was being read.
        later = []
        while not self.mailbox.empty:
            message = await self.mailbox.receive()
            self.note(message) if isinstance(message, Working) else later.append(message)
        write_intervals = [*self.write_intervals, *((since, math.inf) for since in self.since.values())]
        foreign = {
            path: at for path, at in times.items() if not any(start <= at <= end for start, end in write_intervals)
        }
        saved, self.saved_at = replace(saved, unsure=self.unsure and bool(foreign)), time.time()
        if saved.checkpoint:
            if saved.base and not write_intervals and (saved.head, saved.refs) != (self.files.head, self.files.refs):
                foreign[".git"] = started
            self.unsure = bool(self.unattended)
            self.write_intervals = [spell for spell in self.write_intervals if spell[1] > started]
        if news := self.files.news(saved, foreign):
            self.files.apply(await self.runtime.record(last.session, news, None))
        for request in requests:
            self.runtime.post.offer(request.reply_to, Reply(saved.checkpoint))
        for message in later:
            self.mailbox.put(message)

    def capture(self, request: SaveFiles) -> tuple[FilesSaved, dict[str, float]]:
        """The workspace now, and when each path that differs from the last checkpoint was changed."""
        checkpoints, workspace, base = self.runtime.checkpoints, Path(request.workspace), self.files.checkpoint
        started_s, also, self.at_risk = time.thread_time(), self.at_risk, set()
        found = checkpoints.capture(workspace, [self.runtime.home.folder], also)
        self.cost_s = time.thread_time() - started_s if found.checkpoint == base else self.cost_s
        changed = (
            checkpoints.changes(base, found.checkpoint)
            if base not in ("", found.checkpoint) and checkpoints.has(base)
            else {}
        )
        saved = FilesSaved(
            found.checkpoint,
            request.moment,
            base,
            head=found.head,
            refs=found.refs,
            skipped=found.skipped,
            private=found.private,
        )
        return saved, {
            path: _changed_at(workspace, path, bool(after), self.files.time)
            for path, (before, after) in changed.items()
            if before or path not in also
        }


def _changed_at(workspace: Path, name: str, captured: bool, since: float) -> float:
    """A file that is gone has left its time on the nearest folder that is not.

    One with a time from before the last checkpoint came with a renamed folder, or has left by being ignored.
    """
    path = workspace / name
    folders = [workspace / folder for folder in Path(name).parents]
    own = next(os.lstat(place).st_ctime for place in (path, *path.parents) if os.path.lexists(place))
    if own >= since:
        return own
    causes = folders[:-1] if captured else [*folders[:-1], *(folder / ".gitignore" for folder in folders)]
    times = (os.lstat(place).st_ctime for place in causes if os.path.lexists(place))
    return next((at for at in times if at > max(own, since - disk.TICK_S)), own)

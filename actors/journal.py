"""The one writer of the log. It commits whatever has gathered in one transaction, and only then acknowledges.

A write can fail in three ways:

- Another program holds the log's write lock. The journal keeps the records and tries again, for however long it
  takes. No effect starts meanwhile, since each waits for its commit, but the loop runs and reads are answered.
- The disk is full or failing. The journal raises a `RepriseError`, and the daemon stops for good.
- Anything else is a bug. It is raised as it is, and the watchdog starts a new daemon from the log.
"""

import logging
import math
from collections import deque
from typing import NamedTuple

import trio

from reprise.actors.post import Mailbox, Post
from reprise.events.errors import RepriseError
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.journal import Append, Blank, DropBlobs, EmptyWal, Watch
from reprise.events.record import Record
from reprise.events.session import BUSY, StatusChanged
from reprise.events.storage.faults import DiskFault, LogLocked
from reprise.events.storage.writer import Writer

LINGER_S = 0.05  # how long records that nobody waits for may stay in memory, and watchers may lag
WATCH_S = 2.0
RETRY_S = 0.25  # between two tries while the log is locked
MAX_BATCH = 2000  # this many records are committed without waiting for more. An `Append` is never split
Rewrite = Blank | DropBlobs | EmptyWal
logger = logging.getLogger(__name__)


class Watcher(NamedTuple):
    after: int  # the last id that it has
    expires_at: float


class Journal:
    def __init__(self, writer: Writer, post: Post, mailbox: Mailbox) -> None:
        self.writer = writer
        self.post = post
        self.mailbox = mailbox
        self.batch: list[Record] = []
        self.waiting: list[str] = []  # the addresses to tell when the batch is on disk
        self.rewrites: deque[Rewrite] = deque()
        self.watchers: dict[str, Watcher] = {}  # by address
        self.last_id = writer.log.last_id()
        self.last_rest = self.last_id  # the end of the last commit in which a session came to rest
        self.due = math.inf  # when to write and to tell watchers, at the latest
        self.locked_since: float | None = None
        self.retry_at = -math.inf

    async def run(self) -> None:
        while True:
            with trio.move_on_at(self.due):
                self.take(await self.mailbox.receive())
            now = trio.current_time()
            late = now >= self.due
            if now >= self.retry_at and (late or self.urgent):
                self.write()
            self.tell_watchers(late)
            if late:
                self.due = self.next_due()

    def take(self, message: Message) -> None:
        now = trio.current_time()
        self.due = min(self.due, now + LINGER_S)
        if isinstance(message, Append):
            self.batch += message.records
            if message.reply_to:
                self.waiting.append(message.reply_to)
        elif isinstance(message, Watch):
            self.watchers[message.reply_to] = Watcher(message.after, now + WATCH_S)
        elif isinstance(message, Rewrite):
            self.rewrites.append(message)

    @property
    def urgent(self) -> bool:
        """Whether to write now. Mail that has come already shares the commit."""
        if self.rewrites or len(self.batch) >= MAX_BATCH:
            return True
        return bool(self.waiting) and self.mailbox.empty

    def next_due(self) -> float:
        times = [watcher.expires_at for watcher in self.watchers.values()]
        if self.locked_since is not None:
            times.append(self.retry_at)
        return min(times, default=math.inf)

    def write(self) -> None:
        """Write all that waits, or note that the log is locked."""
        try:
            self.commit()
            while self.rewrites:
                request = self.rewrites[0]
                self.post.offer(request.reply_to, self.rewrite(request))
                self.rewrites.popleft()
        except LogLocked as error:
            self.wait_for_lock(error)
            return
        if self.locked_since is not None:
            waited_s = trio.current_time() - self.locked_since
            logger.warning("the lock on %s is gone after %.0f s, and the work goes on", self.writer.log.path, waited_s)
            self.locked_since = None

    def wait_for_lock(self, error: LogLocked) -> None:
        now = trio.current_time()
        if self.locked_since is None:
            logger.warning("%s: all work waits until it lets go", error)
            self.locked_since = now
        self.retry_at = now + RETRY_S
        self.due = min(self.due, self.retry_at)

    def commit(self) -> None:
        if self.batch:
            try:
                self.writer.append(self.batch)
            except DiskFault as error:
                raise RepriseError(f"{error}. Reprise stopped, and the log is intact") from error
            self.last_id = self.batch[-1].id
            if any(map(_comes_to_rest, self.batch)):
                self.last_rest = self.last_id
            self.batch = []
        for address in self.waiting:
            self.post.offer(address, Reply())
        self.waiting = []

    def rewrite(self, request: Rewrite) -> Reply:
        """Take one step of a removal. If the disk refuses it, only the removal fails."""
        try:
            match request:
                case Blank():
                    self.writer.blank(request.ids, request.retired, request.sessions)
                case DropBlobs():
                    self.writer.drop_blobs(request.digests, request.unused_at)
                case EmptyWal():
                    return Reply(self.writer.empty_wal())
        except DiskFault as error:
            return Reply(error=str(error))
        return Reply()

    def tell_watchers(self, late: bool) -> None:
        """Answer watchers at once if a session has come to rest, since a command may be waiting to exit.

        Other news reaches them in batches.
        """
        now = trio.current_time()
        news = self.last_rest
        if late:
            news = self.last_id
        for address, watcher in list(self.watchers.items()):
            if watcher.after < news or now >= watcher.expires_at:
                self.post.offer(address, Reply())
                del self.watchers[address]


def _comes_to_rest(record: Record) -> bool:
    return isinstance(record.event, StatusChanged) and record.event.status not in BUSY

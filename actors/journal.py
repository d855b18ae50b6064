"""The one writer of the log. It commits whatever has gathered in one transaction, and only then acknowledges."""

import math
import sqlite3

import trio

from reprise.actors.post import Mailbox, Post
from reprise.events.errors import RepriseError
from reprise.events.messages.base import Reply
from reprise.events.messages.journal import Append, Blank, Watch
from reprise.events.record import Record
from reprise.events.session import BUSY, StatusChanged
from reprise.events.storage.writer import Writer

LINGER_S = 0.05  # how long records that nobody waits for may stay in memory, and watchers may lag
WATCH_S = 2.0
MAX_BATCH = 2000


class Journal:
    def __init__(self, writer: Writer, post: Post, mailbox: Mailbox) -> None:
        self.writer, self.post, self.mailbox = writer, post, mailbox
        self.batch: list[Record] = []
        self.waiting: list[str] = []
        self.watchers: dict[str, tuple[int, float]] = {}  # mailbox: the last id that it has, and when it asked
        self.last_id = self.last_rest = writer.log.last_id()
        self.due = math.inf

    async def run(self) -> None:
        while True:
            with trio.move_on_at(self.due):
                message = await self.mailbox.receive()
                self.due = min(self.due, trio.current_time() + LINGER_S)
                if isinstance(message, Append):
                    self.batch += message.records
                    self.waiting += [message.reply_to] if message.reply_to else []
                elif isinstance(message, Blank):
                    self.blank(message)
                elif isinstance(message, Watch):
                    self.watchers[message.reply_to] = (message.after, trio.current_time())
            late = trio.current_time() >= self.due
            if late or len(self.batch) >= MAX_BATCH or (self.waiting and self.mailbox.empty):
                self.commit()
            self.tell_watchers(late)

    def commit(self) -> None:
        batch, self.batch = self.batch, []
        if batch:
            try:
                self.writer.append(batch)
            except sqlite3.Error as error:
                path = self.writer.log.path
                raise RepriseError(
                    f"cannot write to {path}: {error}. Reprise stopped, and the log is intact"
                ) from error
            self.last_id = batch[-1].id
            if any(isinstance(r.event, StatusChanged) and r.event.status not in BUSY for r in batch):
                self.last_rest = self.last_id
        for address in self.waiting:
            self.post.offer(address, Reply())
        self.waiting = []

    def blank(self, message: Blank) -> None:
        self.commit()
        try:
            self.writer.blank(message.streams, message.ids)
        except (RepriseError, sqlite3.Error) as error:
            return self.post.offer(message.reply_to, Reply(error=str(error)))
        self.post.offer(message.reply_to, Reply())

    def tell_watchers(self, late: bool) -> None:
        """At once if a session has come to rest, since a command may be waiting to exit. Otherwise in batches."""
        now = trio.current_time()
        for address, (after, since) in list(self.watchers.items()):
            if after < self.last_rest or (late and after < self.last_id) or now >= since + WATCH_S:
                self.post.offer(address, Reply())
                del self.watchers[address]
        if late:
            self.due = min((since + WATCH_S for _, since in self.watchers.values()), default=math.inf)

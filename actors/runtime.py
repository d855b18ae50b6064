"""What every actor is given: the post, a reader of the log, the clock, and the ways to reach the outside."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from reprise.actors.models import Models
from reprise.actors.post import Post
from reprise.actors.sandboxes import Sandboxes
from reprise.actors.secrets import secret_values
from reprise.events.base import Event
from reprise.events.home import Home
from reprise.events.log import Log
from reprise.events.messages import Append, Deliver
from reprise.events.record import Record
from reprise.events.session import MessageSent
from reprise.events.values import Rights
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.kernel_bridge.launcher import Launcher

JOURNAL, REFINER = "journal", "refiner"


@dataclass
class Runtime:
    home: Home
    log: Log
    post: Post
    launcher: Launcher
    sandboxes: Sandboxes
    models: Models
    environs: dict[str, dict[str, str]]  # by tree. They hold keys, so they are never logged
    idle_s: float  # how long an idle kernel, and then the daemon, stay
    now: Callable[[], float] = time.time
    checkpoints: Checkpoints = field(init=False)
    next_id: Callable[[], int] = field(init=False)

    def __post_init__(self) -> None:
        self.checkpoints = Checkpoints(self.home.checkpoints)
        self.next_id = itertools.count(self.log.last_id() + 1).__next__

    def stamp(self, session: str, event: Event, cause: int | None = None) -> Record:
        """The caller sends the record to the journal before it next awaits, so ids reach the log in order."""
        return Record(self.next_id(), session, self.now(), cause, event)

    async def commit(self, records: list[Record]) -> None:
        """Returns once these, and all that were stamped before them, are on disk."""
        await self.post.ask(JOURNAL, Append(records))

    async def record(self, session: str, event: Event, cause: int | None = None) -> Record:
        """Log one event that no decider needs to see."""
        record = self.stamp(session, event, cause)
        await self.commit([record])
        return record

    def secrets(self, tree: str, rights: Rights) -> dict[str, str]:
        return secret_values(self.environs.get(tree, {}), rights.env)

    def forward(self, letter: Record) -> None:
        """A letter for a tree that is not awake stays in the outbox until the user resumes that tree."""
        sent = letter.event
        assert isinstance(sent, MessageSent)
        row = None if f"session/{sent.to}" in self.post.mailboxes else self.log.session(sent.to)
        if row is None or row.tree in self.environs:
            self.post.send(f"session/{sent.to}", Deliver([sent.body], letter.id))

    def revive(self, tree: str) -> None:
        """Have a tree carry on from wherever its log ends."""
        for row in self.log.sessions("tree = ?", tree):
            if row.busy or row.status == "suspended":
                self.post.wake(f"session/{row.id}")
        for letter in self.log.letters(tree):
            self.forward(letter)

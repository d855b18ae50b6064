"""What every actor is given: the post, a reader of the log, the clock, and the ways to reach the outside."""

import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import trio

from reprise.actors import addresses
from reprise.actors.addresses import JOURNAL
from reprise.actors.models import Models
from reprise.actors.post import Post
from reprise.actors.sandboxes import Sandboxes
from reprise.actors.secrets import redact, secret_values
from reprise.actors.trees import Trees
from reprise.events.base import Event
from reprise.events.config import Config
from reprise.events.home import Home
from reprise.events.host_calls import CallMcp
from reprise.events.messages.control import Tuning
from reprise.events.messages.journal import Append
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.events.session import ALIVE, MessageSent
from reprise.events.storage.log import Log
from reprise.events.text import shorten
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.kernel_bridge.launcher import Launcher
from reprise.projections.session import Session

MAX_CAPTURES = 4


@dataclass
class Runtime:
    home: Home
    log: Log
    post: Post
    launcher: Launcher
    sandboxes: Sandboxes
    models: Models
    trees: Trees
    tuning: Tuning
    now: Callable[[], float] = time.time
    blocking: Callable[..., Awaitable[Any]] = partial(trio.to_thread.run_sync, abandon_on_cancel=True)  # noqa: RUF009
    loaded: Callable[[Session], None] = lambda state: None  # lets a simulation compare live state with the log
    unattended: dict[str, tuple[str, float]] = field(
        default_factory=dict
    )  # servers and leftovers: whose, and since when
    environments: dict[str, Callable[[CallMcp], Any]] = field(default_factory=dict)  # by tree. A call blocks
    checkpoints: Checkpoints = field(init=False)
    captures: trio.Semaphore = field(default_factory=lambda: trio.Semaphore(MAX_CAPTURES))
    sweeping: trio.Lock = field(default_factory=trio.Lock)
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

    @contextlib.asynccontextmanager
    async def no_captures(self) -> AsyncIterator[None]:
        """A checkpoint that is not in the log yet would look like rubbish."""
        async with self.sweeping, contextlib.AsyncExitStack() as held:
            for _ in range(MAX_CAPTURES):
                await held.enter_async_context(self.captures)
            yield

    def secrets(self, tree: str, config: Config) -> dict[str, str]:
        return secret_values(
            self.trees.environ(tree), [*config.rights.env, *(each.key_env for each in config.endpoints.values())]
        )

    async def keep_output(self, tree: str, config: Config, output: str) -> tuple[str, str]:
        """What the model is shown of it, and if that is not all, where the store has the rest."""
        output = redact(output, self.secrets(tree, config))
        shown = shorten(output, config.output_chars, "; history.get(ID).text has more")
        return shown, "" if shown == output else await self.blocking(self.home.store(tree).put, [output.encode()])

    def forward(self, letter: Record) -> None:
        """A letter for a tree that is not awake stays in the outbox until the user resumes that tree."""
        sent = letter.event
        assert isinstance(sent, MessageSent)
        row = None if self.post.is_running(addresses.session(sent.to)) else self.log.session(sent.to)
        if row is None or (self.trees.is_awake(row.tree) and row.status != "removed"):
            self.post.send(addresses.session(sent.to), Deliver([sent.body], letter.id))

    def revive(self, tree: str) -> None:
        """Have a tree carry on from wherever its log ends."""
        for row in self.log.sessions(tree=tree):
            if row.status in (*ALIVE, "suspended"):
                self.post.wake(addresses.session(row.id))
        for letter in self.log.letters(tree):
            self.forward(letter)

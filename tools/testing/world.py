"""A home whose actors run on a virtual clock, one settled step at a time, and can crash at any commit."""

import contextlib
import logging
import os
import tempfile
from collections.abc import Callable, Sequence
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Self

import trio
import trio.testing

from reprise.actors import addresses
from reprise.actors.runtime import Runtime
from reprise.events.home import Home
from reprise.events.kernel import CellStarted
from reprise.events.messages.base import Message
from reprise.events.messages.journal import Watch
from reprise.events.record import Record
from reprise.events.storage.lineage import lineage
from reprise.events.storage.writer import Writer
from reprise.projections.session import Session, fold
from reprise.tools.client import sessions
from reprise.tools.client.connection import DaemonGone
from reprise.tools.client.embedded import Embedded
from reprise.tools.client.harness import ProjectHarness
from reprise.tools.invariants import violations
from reprise.tools.testing.outside import Outside, Wait

START = 1_800_000_000.0
MAX_SETTLING = 100_000


class Crash(BaseException):
    """Not an Exception, so that no supervisor can contain it."""


class World(Embedded):
    """`settings` is the text of the home's config.toml. It is a client like any other: see `reprise.tools.client.sessions`."""

    def __init__(self, settings: str = "", start: float = START) -> None:
        self._folder = tempfile.TemporaryDirectory(
            prefix="world-", dir="/dev/shm" if os.path.isdir("/dev/shm") else None
        )
        self.folder = Path(self._folder.name).resolve()
        super().__init__(Home(self.folder / "home"))
        self.home.create()
        self.home.config.write_text(f'sandbox = "off"\n{settings}')
        (self.folder / "project").mkdir()
        self.outside, self.time, self.crashes, self._stalls = Outside(), start, 0, 0
        self.replacements = {"launch": self.outside.launch, "adapt": self._adapt}
        self._states: dict[str, Session] = {}
        self._fuse: tuple[int, bool] | None = None
        self._errors = BufferingHandler(capacity=1000)

    def __enter__(self) -> Self:
        logging.getLogger("reprise").addHandler(self._errors)
        return super().__enter__()

    def __exit__(self, *_: object) -> None:
        self._fuse = None
        super().__exit__()
        logging.getLogger("reprise").removeHandler(self._errors)
        self.log.close()
        self._folder.cleanup()

    def boot(self) -> None:
        self.clock = self._clock = trio.testing.MockClock()
        super().boot()

    def _adapt(self, runtime: Runtime, writer: Writer) -> None:
        async def at_once(function: Callable[..., Any], *arguments: Any) -> Any:
            await trio.lowlevel.checkpoint()
            return function(*arguments)

        def append(records: Sequence[Record]) -> None:
            events, written = self._fuse or (0, False)
            blown = self._fuse and events < len(records)
            self._fuse = None if blown or not self._fuse else (events - len(records), written)
            if written or not blown:
                commit(records)
            if blown:
                raise Crash

        self.outside.log, commit = runtime.log, writer.append
        runtime.models, runtime.now, runtime.blocking = self.outside, lambda: self.time, at_once
        runtime.loaded = lambda state: self._states.update({state.id: state})
        writer.append = append  # type: ignore[method-assign]

    def crash_after(self, events: int, written: bool) -> None:
        """The actors die at the commit that holds that event: before it is on disk, or before anyone hears that it is."""
        self._fuse = events, written

    def _surviving(self, attempt: Callable[[], Any]) -> Any:
        while True:
            try:
                return attempt()
            except DaemonGone:
                while isinstance(self.failure, Crash):
                    self.crashes += 1
                    with contextlib.suppress(DaemonGone):
                        self.boot()
                if self.failure:
                    raise self.failure from None

    def ask(self, request: Message, start: bool = True, timeout_s: float | None = None) -> Any:
        if isinstance(request, Watch):
            self.settle()
            self._stalls = 0 if self.log.last_id() > request.after else self._stalls + 1
            assert self._stalls < 3, "a command waits for something that only the test could do"
            return None
        return self._surviving(lambda: Embedded.ask(self, request))

    def settle(self, seconds: float = 0.0) -> None:
        """Let that much time pass at once, and the actors do all that they can."""

        async def settle() -> None:
            runtime, seen = self.control.runtime, -1
            self._clock.jump(seconds)
            for _ in range(MAX_SETTLING):
                await trio.testing.wait_all_tasks_blocked()
                self._clock.jump(0.03)  # past the actors' short delays
                await trio.testing.wait_all_tasks_blocked()
                await runtime.commit([])
                if seen == (seen := runtime.log.last_id()):
                    return
            raise AssertionError("the actors never settle")

        self.time += seconds
        self._surviving(lambda: self.run(settle))

    def release(self, wait: Wait, value: Any) -> None:
        """Give a waiting model call its `Reply`, or a held cell or a job its exit code."""

        async def release() -> None:
            wait.value = value
            wait.done.set()

        with contextlib.suppress(DaemonGone):
            self.run(release)
        self.settle()

    def start(self, prompt: str, folder: str = "project", **order: Any) -> str:  # type: ignore[override]
        (self.folder / folder).mkdir(exist_ok=True)
        id = sessions.start(self, self.folder / folder, sessions.SessionRequest(prompt, **order))
        self.settle()
        return id

    def harness(self, folder: str = "project") -> ProjectHarness:
        return ProjectHarness(self, self.folder / folder)

    def violations(self) -> dict[str, list[str]]:
        """The invariants of the log, and what only a simulation can see: live state, and effects."""
        self.settle()
        found = violations(self.log)
        live = (
            state for id, state in self._states.items() if self.control.runtime.post.is_running(addresses.session(id))
        )
        stale = [
            f"the live state of {state.id} is not its fold"
            for state in live
            if state != fold(lineage(self.log, state.id))
        ]
        runs, started = self.outside.runs, sum(1 for _ in self.log.events(types=[CellStarted]))
        effects = self.outside.faults + [f"{runs} cells ran, and {started} are in the log"] * (runs > started)
        errors = [logging.Formatter().format(record) for record in self._errors.buffer]
        for name, more in (("state_is_the_fold", stale), ("one_result_a_call", effects), ("no_actor_fails", errors)):
            found |= {name: found.get(name, []) + more} if more else {}
        return found

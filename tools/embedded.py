"""The same actors as in the daemon, on a thread of this process."""

import contextlib
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, Self, TypeVar

import msgspec
import trio
import zmq

from reprise.actors.control import Control
from reprise.actors.daemon import OPEN_FILES, socket_folder
from reprise.actors.supervisor import first_cause
from reprise.actors.system import open_system
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.messages import Card, Message, Reply
from reprise.events.version import VERSION
from reprise.tools.client import Client, DaemonGone
from reprise.tools.settings import tuning

T = TypeVar("T")


class Embedded(Client):
    """A client that is its own daemon, for as long as its `with` block lasts. It holds the home's lock."""

    clock: trio.abc.Clock | None = None

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.environs: dict[str, dict[str, str]] = {}
        self.replacements: dict[str, Any] = {}  # for `open_system`
        self.failure: BaseException | None = None

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as held:
            if held.enter_context(self._lock()) is None:
                raise RepriseError(
                    f"a daemon is using {self.home.folder}: stop it with `reprise shutdown`, or set REPRISE_HOME"
                )
            self.boot()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._held:
            self.shut_down()

    def boot(self) -> None:
        ready: Future[None] = Future()
        ended = self._ended = Future[None]()

        def main() -> None:
            try:
                trio.run(self._serve, ready, clock=self.clock)
            except BaseException as error:
                self.failure = first_cause(error)
            ended.set_result(None)

        self.failure, self._thread = None, threading.Thread(target=main, name="reprise", daemon=True)
        self._thread.start()
        self._result(ready)
        if "log" in vars(self) and self.log.stand_in:
            del self.log

    async def _serve(self, ready: "Future[None]") -> None:
        context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, OPEN_FILES)
        try:
            with socket_folder(self.home) as sockets:
                async with open_system(
                    self.home, context, sockets, self.environs, tuning(self.home), **self.replacements
                ) as runtime:
                    self.control, self._token = Control(runtime), trio.lowlevel.current_trio_token()
                    async with trio.open_nursery() as self._tasks:
                        ready.set_result(None)
                        await trio.sleep_forever()
        finally:
            context.destroy(linger=0)

    def run(self, function: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Call an async function among the actors."""
        future: Future[T] = Future()

        async def call() -> None:
            try:
                future.set_result(await function(*arguments))
            except Exception as error:
                future.set_exception(error)

        def start() -> None:
            with contextlib.suppress(RuntimeError):  # the actors have just stopped
                self._tasks.start_soon(call)

        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(start)
        return self._result(future)

    def _result(self, future: "Future[T]") -> T:
        either: list[Future[Any]] = [future, self._ended]
        if future not in wait(either, return_when=FIRST_COMPLETED).done:
            raise DaemonGone(str(self.failure or "Reprise has stopped"))
        return future.result()

    def ask(self, request: Message, start: bool = True, timeout_s: float | None = None) -> Any:
        return msgspec.json.decode(self.run(self.control.answer, msgspec.json.encode(request)), type=Reply).result()

    def held(self) -> bool:
        return not self._ended.done()

    def card(self) -> Card | None:
        return Card(os.getpid(), VERSION, "", "") if self.held() else None

    def shut_down(self) -> bool:
        with contextlib.suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._tasks.cancel_scope.cancel)
        self._thread.join()
        return True

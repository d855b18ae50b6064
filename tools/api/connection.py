"""How a call reaches the actors, from any thread or event loop. Each call has a client of its own."""

import contextlib
import contextvars
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent import futures
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from reprise.events.home import Home
from reprise.tools.client.connection import Client

if TYPE_CHECKING:
    from reprise.tools.client.embedded import Embedded

P = ParamSpec("P")
T = TypeVar("T")
_cancelled = contextvars.ContextVar[threading.Event | None]("cancelled", default=None)
_embedded: "dict[Path, Embedded]" = {}
_users, _turn = Counter[Path](), threading.Lock()
os.register_at_fork(after_in_child=_embedded.clear)  # their thread stays with the parent


class Cancelled(BaseException):
    """Raised once in a call's thread, when the task that awaits it is cancelled."""


def _check() -> None:
    if (cancelled := _cancelled.get()) and cancelled.is_set():
        cancelled.clear()  # stopping the work takes more waits
        raise Cancelled


@contextlib.contextmanager
def connect(home: Home, daemon: bool = True) -> Iterator[Client]:
    """Actors in this process serve all of its threads, and last until the last of them is done."""
    with _turn:
        if not daemon and home.folder not in _embedded:
            from reprise.tools.client.embedded import Embedded

            _embedded[home.folder] = Embedded(home).__enter__()
        actors = _embedded.get(home.folder)
        _users[home.folder] += actors is not None
    try:
        with contextlib.closing(actors.twin() if actors else Client(home)) as client:
            client.waiting = _check
            yield client
    finally:
        if actors:
            with _turn:
                _users[home.folder] -= 1
                if not _users[home.folder]:
                    _embedded.pop(home.folder).__exit__()


@contextlib.contextmanager
def in_process() -> Iterator[None]:
    """Within this block, calls from every thread use actors in this process. Unfinished work is suspended after it."""
    with connect(Home.find(), daemon=False):
        yield


async def call(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Await any function or method of this API under asyncio or trio. Cancelling acts on it as Ctrl-C would."""
    import anyio

    cancelled, context, pool = threading.Event(), contextvars.copy_context(), futures.ThreadPoolExecutor(1, "reprise")
    context.run(_cancelled.set, cancelled)
    future = pool.submit(lambda: context.run(function, *args, **kwargs))
    pool.shutdown(wait=False)

    async def ended() -> None:
        # A limiter of its own, so that long runs neither queue nor use up the program's threads.
        await anyio.to_thread.run_sync(pool.shutdown, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))

    try:
        await ended()
    except BaseException:
        cancelled.set()
        with anyio.CancelScope(shield=True), contextlib.suppress(Cancelled):
            await ended()
            future.result()
        raise
    return future.result()

"""The refiner's work that may take long. It runs in a thread, so that the other actors carry on."""

from collections.abc import Callable
from typing import TypeVar

import trio

from reprise.actors.loading import read_log
from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError

T = TypeVar("T")
TIMEOUT_S = 300  # for a disk that has stopped answering


async def in_thread(runtime: Runtime, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`. It must not be given the fold of H, which changes meanwhile."""
    with trio.move_on_after(TIMEOUT_S):
        result: T = await runtime.blocking(function, *arguments)
        return result
    raise RepriseError(f"{function.__name__} did not finish in {TIMEOUT_S} s")


async def query(runtime: Runtime, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(log, *arguments)`. It runs in a thread."""
    return await in_thread(runtime, read_log, runtime.home.log, function, *arguments)

"""The refiner's work that may take long. It runs in a thread, so that the other actors carry on."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import trio

from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError
from reprise.events.storage.log import Log

T = TypeVar("T")
TIMEOUT_S = 300  # for a disk that has stopped answering


async def in_thread(runtime: Runtime, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(*arguments)`. It must not be given the fold of H, which changes meanwhile."""
    with trio.move_on_after(TIMEOUT_S):
        result: T = await runtime.blocking(function, *arguments)
        return result
    raise RepriseError(f"{function.__name__} did not finish in {TIMEOUT_S} s")


async def query(runtime: Runtime, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(log, *arguments)`. A thread needs a connection of its own."""
    return await in_thread(runtime, read_log, runtime.home.log, function, *arguments)


def read_log(path: Path, function: Callable[..., T], *arguments: object) -> T:
    with contextlib.closing(Log.open(path)) as log:
        return function(log, *arguments)

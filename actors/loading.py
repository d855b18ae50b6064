"""Reading a long past without holding up the daemon's loop: in batches, or in a thread."""

import contextlib
import itertools
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import TypeVar

import trio

from reprise.events.base import handlers
from reprise.events.record import Record
from reprise.events.storage.lineage import spans
from reprise.events.storage.log import END, Log
from reprise.projections.session import Part, Session, fold, fold_part

T = TypeVar("T")
BATCH_EVENTS = 2000


async def batches(log: Log, stream: str, after: int = 0, upto: int = END) -> AsyncIterator[list[Record]]:
    """A stream's events. No query stays open between two batches, and a short stream is read with no pause."""
    while batch := list(itertools.islice(log.stream(stream, after, upto), BATCH_EVENTS)):
        yield batch
        after = batch[-1].id
        if len(batch) == BATCH_EVENTS:
            await trio.lowlevel.checkpoint()


async def load_session(log: Log, id: str, upto: int = END) -> Session | None:
    """A session's state after that event, or None if the session had not begun."""
    state = None
    for span in spans(log, id, upto):
        async for batch in batches(span.log, span.session, span.after, span.upto):
            state = fold(batch, state)
    return state


async def load_part(log: Log, id: str, part: Part) -> Part:
    """One part of a session's state, folded from only the events that it handles."""
    types = list(handlers(part))
    for span in spans(log, id):
        for batch in span.log.stream_batches(span.session, span.after, span.upto, types, BATCH_EVENTS):
            fold_part(part, lambda types: batch)  # noqa: B023  (it is called at once)
            if len(batch) == BATCH_EVENTS:
                await trio.lowlevel.checkpoint()
    return part


def read_log(path: Path, function: Callable[..., T], *arguments: object) -> T:
    """Return `function(log, *arguments)`. It is for a thread, which needs a connection of its own."""
    with contextlib.closing(Log.open(path)) as log:
        return function(log, *arguments)

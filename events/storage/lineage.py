"""A session's past, as it is now. A rewind jumps back within its stream, and a fork starts in another's."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reprise.events.base import Tagged
from reprise.events.record import Record
from reprise.events.session import SessionCreated, SessionRewound
from reprise.events.storage.log import END, Log


class Span(NamedTuple):
    log: Log
    session: str
    after: int
    upto: int


def spans(log: Log, session: str, upto: int = END, rewinds: bool = True) -> list[Span]:
    """Oldest first. Without `rewinds`, abandoned branches are included."""
    found = []
    while start := log.last(session, SessionCreated, *[SessionRewound] * rewinds, upto=upto):
        found.append(Span(log, session, start.id - 1, upto))
        if isinstance(event := start.event, SessionRewound):
            upto = min(event.to, start.id - 1)
        elif isinstance(event, SessionCreated) and event.origin:
            log, session, upto = (
                log.archive(event.origin.archive),
                event.origin.session,
                min(event.origin.at, start.id - 1),
            )
        else:
            break
    return found[::-1]


def lineage(
    log: Log, session: str, after: int = 0, upto: int = END, types: Iterable[type[Tagged]] = ()
) -> Iterator[Record]:
    for span in spans(log, session, upto):
        yield from span.log.stream(span.session, max(after, span.after), span.upto, types)

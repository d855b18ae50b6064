"""Ways through a log that several invariants need."""

from collections.abc import Iterator

from reprise.events.index import Row
from reprise.events.lineage import lineage
from reprise.events.log import END, Log
from reprise.events.record import Record
from reprise.events.session import SessionRewound


def native(log: Log, where: str = "1") -> list[Row]:
    """The sessions that ran here. An imported one is checked by its replay alone."""
    return log.sessions(f"not imported and ({where})")


def branches(log: Log, session: str) -> Iterator[list[Record]]:
    """Each past that a session has had: one up to each rewind, and its present one."""
    for end in [*(record.id - 1 for record in log.stream(session, types=[SessionRewound])), END]:
        yield list(lineage(log, session, upto=end))

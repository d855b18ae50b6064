"""Asking a session to compact or to refine, and following it until that is done."""

from collections.abc import Iterator
from typing import NamedTuple

from reprise.events import learning
from reprise.events.errors import RepriseError
from reprise.events.record import Record
from reprise.events.session import CompactionFailed, ContextOpened, TurnHalted
from reprise.events.text import encodable
from reprise.events.views import Accepted
from reprise.tools.client import following, steering
from reprise.tools.client.connection import Client

REFINEMENT = 0  # stands for the refinement itself among the ids of its changes


class RefinerReport(NamedTuple):
    text: str  # it may be empty
    failed: bool = False


def _aftermath(client: Client, accepted: Accepted) -> Iterator[Record]:
    """Yield the events of the session that took a command, until its tree is quiet."""
    for record in following.follow(client, accepted.tree, accepted.after):
        if record.session == accepted.session:
            yield record


def compact(client: Client, session: str, instructions: str = "") -> int:
    """Compact a session's conversation. Returns the id of the event that holds the summary."""
    accepted = steering.compact(client, session, instructions)
    for record in _aftermath(client, accepted):
        if isinstance(record.event, ContextOpened):
            return record.id
        if isinstance(record.event, CompactionFailed | TurnHalted):
            raise RepriseError(f"could not compact: {record.event.reason}")
    raise RepriseError("the session stopped before it was compacted")


def refine(client: Client, session: str, instructions: str = "", dry_run: bool = False) -> Iterator[RefinerReport]:
    """Refine from a session. Yield each report as it comes, until every change that was proposed is reviewed."""
    accepted = steering.refine(client, session, instructions, dry_run)
    records = _aftermath(client, accepted)
    ours = learning.RefinementStarted(encodable(instructions), dry_run)
    for record in records:
        if record.event == ours:
            yield from _reports(record.id, records)
            return
    yield RefinerReport("", failed=True)  # the session stopped first


def _reports(refinement: int, records: Iterator[Record]) -> Iterator[RefinerReport]:
    tasks = {refinement: REFINEMENT}  # the change that each task of the refiner is about
    awaited = {REFINEMENT}
    for record in records:
        match record.event:
            case learning.ChangeReported(source="refiner") as reported:
                yield RefinerReport(reported.report)
                awaited.add(reported.change)
            case learning.ReviewStarted(change=change) if change in awaited:
                tasks[record.id] = change
            case learning.ErrandFinished() as finished if finished.errand in tasks:
                yield RefinerReport(finished.report, finished.failed)
                awaited.discard(tasks[finished.errand])
                if not awaited:
                    return

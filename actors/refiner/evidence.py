"""What the refiner looks up in a tree's history: cited events, and what the user said."""

from reprise.actors.refiner.questions import MAX_QUOTED
from reprise.events.autonomy import TimerRequested
from reprise.events.messages.refiner import Caller
from reprise.events.record import Record
from reprise.events.session import MessageReceived
from reprise.events.storage.lineage import lineage, spans
from reprise.events.storage.log import Log
from reprise.projections import history
from reprise.projections.harness import Step


def cited(log: Log, caller: Caller, id: int) -> Record | None:
    """Return that event, if it is one of this tree or of the past that the caller was forked from."""
    record = log.record(id)
    if record:
        row = log.session(record.session)
        if row and row.tree == caller.tree:
            return record
    inherited = next(lineage(log, caller.session, after=id - 1), None)
    if inherited and inherited.id == id:
        return inherited
    return None


def quoted(log: Log, caller: Caller, steps: list[Step]) -> list[history.HistoryEntry]:
    """Return the evidence of a change, oldest first, with both halves of each step: the cell and its result."""
    ids: set[int] = set()
    for step in steps:
        ids.update(step.evidence)
    records = _all_cited(log, caller, sorted(ids)[:MAX_QUOTED])
    causes = [record.cause for record in records if record.cause]
    records += _all_cited(log, caller, causes)
    entries = filter(None, map(history.entry, records))
    return sorted(entries, key=lambda entry: entry.id)


def _all_cited(log: Log, caller: Caller, ids: list[int]) -> list[Record]:
    records = [cited(log, caller, id) for id in ids]
    return [record for record in records if record]


def said_by_user(log: Log, tree: str) -> list[str]:
    """Return the user's messages to a tree and to the past that it was forked from, and then their schedules."""
    types = (MessageReceived, TimerRequested)
    records: list[Record] = []
    for span in spans(log, tree)[:-1]:
        records += span.log.stream(span.session, span.after, span.upto, types)
    records += log.tree(tree, types=types)
    events = {record.id: record.event for record in records}  # a rewound tree's past comes twice
    messages = []
    schedules = []
    for event in events.values():
        if isinstance(event, TimerRequested):
            schedules.append(event.timer.text)
        elif isinstance(event, MessageReceived) and event.sender == "user":
            messages.append(event.text)
    return messages + schedules

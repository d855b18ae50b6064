"""A session's events as the entries that `history` and `agents.peek` show."""

import functools

import msgspec

from reprise.events.autonomy import JobFinished, TimerFired
from reprise.events.kernel import CellFinished, CellSkipped, CellStarted
from reprise.events.model import ModelReplied
from reprise.events.record import Record
from reprise.events.session import ChildAnswered, ContextOpened, MessageReceived

TYPES = (
    MessageReceived,
    ChildAnswered,
    ModelReplied,
    CellStarted,
    CellFinished,
    CellSkipped,
    ContextOpened,
    JobFinished,
    TimerFired,
)


class HistoryEntry(msgspec.Struct, frozen=True):
    id: int
    session: str
    kind: str
    text: str
    whole: str = ""  # where the store has the text, if this is shortened


def entry(record: Record) -> HistoryEntry | None:
    """The entry for an event, or None if `history` does not show it."""
    made = functools.partial(HistoryEntry, record.id, record.session)
    event = record.event
    match event:
        case MessageReceived(sender="user"):
            return made("user", event.text)
        case MessageReceived() | TimerFired():
            return made("message", event.text)
        case ChildAnswered():
            return made("answer", event.text)
        case ModelReplied(purpose="turn") if event.text:
            return made("assistant", event.text)
        case CellStarted():
            return made("cell", event.code)
        case CellFinished():
            return made("output", event.output or event.note, event.whole)
        case CellSkipped():
            return made("output", event.reason)
        case JobFinished() if event.output:
            return made("job", event.output, event.whole)
        case ContextOpened():
            return made("summary", event.text)
    return None

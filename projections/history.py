"""A session's events as the entries that `history` and `agents.peek` show."""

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


class Entry(msgspec.Struct, frozen=True):
    id: int
    session: str
    kind: str
    text: str
    whole: str = ""  # where the store has the text, if this is shortened


def entry(record: Record) -> Entry | None:
    whole = ""
    match event := record.event:
        case MessageReceived():
            kind, text = "user" if event.sender == "user" else "message", event.text
        case ChildAnswered():
            kind, text = "answer", event.text
        case ModelReplied(purpose="turn") if event.text:
            kind, text = "assistant", event.text
        case CellStarted():
            kind, text = "cell", event.code
        case CellFinished():
            kind, text, whole = "output", event.output or event.note, event.whole
        case JobFinished() if event.output:
            kind, text, whole = "job", event.output, event.whole
        case TimerFired():
            kind, text = "message", event.text
        case CellSkipped():
            kind, text = "output", event.reason
        case ContextOpened():
            kind, text = "summary", event.text
        case _:
            return None
    return Entry(record.id, record.session, kind, text, whole)

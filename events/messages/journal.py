"""Messages to the journal."""

from reprise.events.messages.base import Message
from reprise.events.record import Record


class Append(Message, frozen=True):
    """With `reply_to`, answered once it is on disk. Without, it may wait a moment to share the next commit."""

    records: list[Record]


class Watch(Message, frozen=True):
    """Answered when the log has grown past `after`, or after a few seconds."""

    after: int


class Blank(Message, frozen=True):
    streams: dict[str, int]
    ids: list[int]

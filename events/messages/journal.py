"""Messages to the journal."""

from reprise.events.messages.base import Message
from reprise.events.record import Record


class Append(Message, frozen=True):
    """Adds records to the log. They always share one transaction.

    With `reply_to`, it is answered once they are on disk. Without, they may wait a moment to share the next commit.
    """

    records: list[Record]


class Watch(Message, frozen=True):
    """Answered when the log has grown past `after`, or after a few seconds."""

    after: int


class Blank(Message, frozen=True):
    """Takes the payloads from some events, in one transaction."""

    ids: list[int] = []
    retired: list[int] = []  # these also leave their streams
    sessions: list[str] = []  # those of which nothing is left then


class DropBlobs(Message, frozen=True):
    """Deletes blobs that no event up to `unused_at` names, unless a later one does."""

    digests: list[str]
    unused_at: int


class EmptyWal(Message, frozen=True):
    """Answered with whether the WAL could be emptied. It cannot while someone reads from it."""

"""Messages to the refiner."""

from reprise.events.config import Config
from reprise.events.harness import Amendment
from reprise.events.host_calls import EditHarness, ReadHarness
from reprise.events.messages.base import Message
from reprise.events.record import Record
from reprise.events.values import Value


class Caller(Value, frozen=True):
    session: str
    tree: str
    project: str
    config: Config


class RefinerTask(Message, frozen=True):
    """A decision of a session that the refiner carries out, or the answer to its question."""

    caller: Caller
    record: Record


class HarnessCalled(Message, frozen=True):
    caller: Caller
    ticket: int
    call: ReadHarness | EditHarness
    cell: int
    draft: int


class InspectFiles(Message, frozen=True):
    """An instruction file may have been written. Sent by way of the session, which adds the caller."""

    caller: Caller | None = None


class WantWithheld(Message, frozen=True):
    """Answered with what this caller may not learn from other trees' history."""

    caller: Caller


class Amend(Message, frozen=True):
    """The user's own change to H. Answered with its report."""

    event: Amendment
    tell: bool = True  # whether the session that proposed it hears at once


class Reload(Message, frozen=True):
    """Part of the harness stream has been blanked."""

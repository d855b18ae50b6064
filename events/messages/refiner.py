"""Messages to the refiner."""

from reprise.events.config import Config
from reprise.events.harness import Amendment
from reprise.events.host_calls import EditHarness, ReadHarness
from reprise.events.messages.base import Message
from reprise.events.messages.control import AnyCommand
from reprise.events.receipts import CommandAccepted, PlacementPromised
from reprise.events.record import AnyEvent, Record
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


class UserChange(Message, frozen=True):
    """The user's own change to H. It is committed with its receipt, and answered with `ChangeResult`."""

    request: str
    command: AnyCommand


class TakeBack(Value, frozen=True):
    """A rewind's part in H: the tree's changes after the event `at` go."""

    project: str
    tree: str
    at: int
    since: int  # the tree's last event when the rewind was planned


class CommitBranch(Message, frozen=True):
    """All the events of a fork or a rewind, to be committed in one transaction or refused."""

    sessions: dict[str, list[AnyEvent]]
    amendments: list[Amendment]
    promise: PlacementPromised
    receipt: CommandAccepted
    take_back: TakeBack | None = None


class Reload(Message, frozen=True):
    """Part of the harness stream has been blanked."""

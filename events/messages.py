"""What actors and clients send each other. Messages are never stored; the events inside some of them are."""

from typing import TYPE_CHECKING, Any, Union

from reprise.events.base import Tagged, kinds
from reprise.events.config import Config, Context
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Amendment
from reprise.events.host_calls import AnyCall, CallMcp, EditHarness, ReadHarness
from reprise.events.model import Purpose
from reprise.events.record import AnyEvent, Record
from reprise.events.values import Snapshot, Value


class Message(Tagged, frozen=True, kw_only=True):
    reply_to: str = ""  # a mailbox that wants one Reply


class Reply(Message, frozen=True):
    value: Any = None
    error: str = ""
    exit_code: int = 1

    def result(self) -> Any:
        if self.error:
            raise (UsageError if self.exit_code == UsageError.exit_code else RepriseError)(self.error)
        return self.value


# To the journal


class Append(Message, frozen=True):
    """With `reply_to`, answered once it is on disk. Without, it may wait a moment to share the next commit."""

    records: list[Record]


class Watch(Message, frozen=True):
    """Answered when the log has grown past `after`, or after a few seconds."""

    after: int


class Blank(Message, frozen=True):
    streams: dict[str, int]
    ids: list[int]


# To a session


class Leave(Message, frozen=True):
    """Answered once the actor, and anything that it ran, is gone."""


class Deliver(Message, frozen=True):
    events: list[AnyEvent]
    cause: int | None = None


class KernelCalled(Message, frozen=True):
    ticket: int
    call: AnyCall


class SnapshotTaken(Message, frozen=True):
    cell: int
    snapshot: Snapshot


class Saved(Value, frozen=True):
    snapshot: Snapshot
    result: int  # the one that the snapshot reflects
    latest: int  # the session's last result
    has_context: bool


class WantSaved(Message, frozen=True):
    """Answered with `Saved`."""


# To a tree's ledger


class Reserve(Message, frozen=True):
    session: str
    call: int
    model: str
    purpose: Purpose
    input_tokens: int
    max_tokens: int
    generous: bool  # it may take a large part of what is left


class Observe(Message, frozen=True):
    records: list[Record]


# To a kernel


class Prepare(Message, frozen=True):
    """How the kernel is to be set up from now on."""

    config: Config
    context: Context | None


class Warm(Message, frozen=True):
    """A cell is likely to come, so start the kernel and take a checkpoint while the model thinks."""

    moment: int


class RunCell(Message, frozen=True):
    cell: int
    code: str


class Interrupt(Message, frozen=True):
    cell: int


class Answer(Message, frozen=True):
    ticket: int
    value: Any = None
    error: str = ""


class Clear(Message, frozen=True):
    """The session was stopped, so the processes that its cells left running end too."""


class Rest(Message, frozen=True):
    """The session is idle. The reply says whether the kernel is now put away."""

    force: bool  # even if a variable would be lost


# To a tree's files actor


class Working(Message, frozen=True):
    """A worker's code may be changing files from one time on, or can no longer be from another."""

    worker: str
    since: float | None = None
    until: float | None = None
    unattended: bool = False  # a server, or what a cell left running. It may run for days, while the user edits


class SaveFiles(Message, frozen=True):
    """Sent by way of the session, which fills it in. Answered with the checkpoint."""

    moment: int = 0
    session: str = ""
    workspace: str = ""
    if_working: bool = False
    within_s: float | None = None  # only if a checkpoint takes no longer than this
    poll: bool = False  # only if that adds little to the time spent on checkpoints


class McpCall(Message, frozen=True):
    """To a tree's MCP actor. With no call, it cancels the one with this ticket."""

    session: str
    ticket: int
    workspace: str = ""
    call: CallMcp | None = None


# To the refiner


class Caller(Value, frozen=True):
    session: str
    tree: str
    project: str
    config: Config


class Errand(Message, frozen=True):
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


# From a client to the daemon


class Tell(Message, frozen=True):
    """Inputs for a session. `environ` is held in memory, and only if the tree has none or `adopt` is set."""

    session: str
    events: list[AnyEvent]
    environ: dict[str, str]
    adopt: bool = False


class Live(Value, frozen=True):
    """A reply or an output that is not in the log yet. `code` is the tool call's JSON so far."""

    event: int = 0  # the `model_requested` or `cell_started` that it belongs to
    text: str = ""
    thinking: str = ""
    code: str = ""
    output: str = ""  # its last few thousand characters


class WantLive(Message, frozen=True):
    """Answered with `Live`. A client polls, so a session that nobody watches pays nothing."""

    session: str


class Settle(Message, frozen=True):
    """Take a checkpoint of a tree's files. Answered with the tree's last event."""

    tree: str
    evict: bool = False  # first end its kernels
    if_working: bool = False  # unless something of the tree may be writing files, do nothing and answer 0


class Branch(Message, frozen=True):
    """A fork, or with `since` a rewind: the events for each session, and the changes to H and to the files."""

    tree: str
    sessions: dict[str, list[AnyEvent]]
    amendments: list[Amendment]
    since: int = 0  # the tree's last event when this was planned
    files: dict[str, tuple[int, str] | None] = {}
    private: tuple[str, ...] = ()


class Import(Message, frozen=True):
    tree: str
    records: list[Record]


class Remove(Message, frozen=True):
    tree: str


class Collect(Message, frozen=True):
    """Answered with the bytes freed."""


class WantSecrets(Message, frozen=True):
    """Answered with the values that an export of this tree must not hold, as far as the daemon knows them."""

    tree: str
    names: list[str]


class Note(Message, frozen=True):
    """An event that sets no session to work."""

    event: AnyEvent
    stream: str = "home"


if TYPE_CHECKING:
    AnyMessage = Message
else:
    AnyMessage = Union[tuple(kinds(Message))]  # noqa: UP007


NO_TOKEN = "the daemon refused a request without its token"


class Card(Value, frozen=True):
    """How to reach the running daemon. It lies in the home, where no kernel can read the token."""

    pid: int
    version: str
    address: str
    token: str
    in_process: bool = False  # the pid is a user's own program, which nobody may signal


class Tuning(Value, frozen=True):
    """The home's settings that the daemon itself goes by."""

    idle_s: float = 900.0
    store_bytes: int = 20 << 30

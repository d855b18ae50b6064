"""What passes between a client and the daemon."""

from reprise.events.harness import Amendment
from reprise.events.messages.base import Message
from reprise.events.record import AnyEvent, Record
from reprise.events.values import Value


class Tell(Message, frozen=True):
    """Inputs for a session. `environ` is held in memory, and only if the tree has none or `adopt` is set."""

    session: str
    events: list[AnyEvent]
    environ: dict[str, str]
    adopt: bool = False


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


NO_TOKEN = "the daemon refused a request without its token"


class DaemonInfo(Value, frozen=True):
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

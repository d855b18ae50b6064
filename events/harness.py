"""Changes to the harness H. They have a stream of their own, and each is whole without the session that made it."""

from typing import Literal

from reprise.events.base import Event
from reprise.events.values import Value

STREAM = "harness"
Kind = Literal["prompt", "agent", "skill", "memory"]
Scope = Literal["project", "user"]
ChangeStatus = Literal["proposed", "accepted", "rejected", "withdrawn", "refused"]
Judge = Literal["reviewer", "user"]
# Why a change was withdrawn (its tree was rewound, or its file written again), or why it stays proposed.
VerdictCause = Literal["", "rewind", "rewritten", "undecided"]


class Edit(Value, frozen=True):
    kind: Kind
    name: str
    content: str | None  # None deletes the entry
    description: str = ""
    pinned: bool = False
    scope: Scope = "project"
    base: int = 0  # the version that it replaces; 0 if there is none
    evidence: tuple[int, ...] = ()


class HarnessChanged(Event, frozen=True):
    """A change by the user, which takes effect at once."""

    project: str
    summary: str
    edits: tuple[Edit, ...]
    tree: str = ""  # the one whose rewind this is part of


class HarnessForked(Event, frozen=True):
    """The H that a fork starts from. Each edit's `base` is the version of its entry."""

    tree: str
    entries: tuple[Edit, ...]


class HarnessProposed(Event, frozen=True):
    """A change by an agent. Only its own tree sees it until it is accepted."""

    project: str
    tree: str
    session: str
    source: Literal["cell", "refiner", "file"]  # file: an AGENTS.md or SKILL.md, which is reviewed but is no entry
    summary: str
    edits: tuple[Edit, ...]
    joins: int = 0  # the change that these edits are added to
    refused: str = ""  # the check that it failed, in which case nobody sees it


class InstructionsRead(Event, frozen=True):
    """An instruction file that no agent wrote, the first time that it was seen with this content."""

    path: str
    text: str


class HarnessJudged(Event, frozen=True):
    """A verdict on a proposed change. One that leaves it proposed has either `waits_for` or a `cause`."""

    change: int
    status: Literal["proposed", "accepted", "rejected", "withdrawn"]
    reason: str  # only ever shown: users and reviewers can write anything here
    by: Judge
    cause: VerdictCause = ""
    waits_for: int = 0  # it has passed, but builds on this change, which is still proposed
    passed_because: str = ""  # with `waits_for`: the reason that it will be accepted with


class HarnessRolledBack(Event, frozen=True):
    project: str
    to: int


Amendment = HarnessChanged | HarnessForked | HarnessProposed | HarnessJudged | HarnessRolledBack

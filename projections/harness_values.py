"""What the fold of H is made of: entries, their versions, and changes."""

from bisect import bisect_right
from operator import itemgetter

import msgspec
from msgspec.structs import replace

from reprise.events.harness import ChangeStatus, Edit, HarnessJudged, Kind, Scope

Key = tuple[Kind, str]
USER = ""  # in place of a project: the user's scope
NOW = 2**62  # in place of an event


class Entry(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    name: str
    content: str
    description: str = ""
    pinned: bool = False
    scope: Scope = "project"
    version: int = 0  # the event that wrote it

    def as_edit(self) -> Edit:
        return Edit(
            self.kind,
            self.name,
            self.content,
            self.description,
            self.pinned,
            self.scope,
            self.version,
        )


View = dict[Key, Entry]
# What one entry was after each of some events, oldest first. None means that it was deleted.
Versions = list[tuple[int, Entry | None]]


class Step(msgspec.Struct, frozen=True, gc=False):
    """What one change does to one entry."""

    key: Key
    scope: Scope
    before: Entry | None
    after: Entry | None
    evidence: tuple[int, ...] = ()


class Change(msgspec.Struct):
    """Edits that are accepted or rejected together."""

    id: int
    time: float
    project: str
    source: str  # user, cell, refiner, file or rollback
    summary: str
    status: ChangeStatus = "accepted"
    tree: str = ""
    session: str = ""
    edits: list[tuple[int, Edit]] = []  # each with the event that brought it
    reason: str = ""  # only ever shown
    settled: int = 0  # the event that accepted it or ended it
    to: int = 0  # of a rollback
    replaces: str | None = None  # the earlier text of a file
    overlay: dict[Key, Versions] = {}  # what its own tree sees of it
    verdict: HarnessJudged | None = None  # the latest

    @property
    def waits_for(self) -> int:
        """The change that must be settled before this one, which has passed, is accepted. 0 if there is none."""
        if self.status == "proposed" and self.verdict:
            return self.verdict.waits_for
        return 0

    @property
    def cause(self) -> str:
        """The cause of its latest verdict."""
        if self.verdict:
            return self.verdict.cause
        return ""


class Viewpoint(msgspec.Struct, frozen=True):
    """Whose H: that of one agent tree, or with no tree, what the project has accepted."""

    project: str
    tree: str = ""


def written(version: int, edit: Edit) -> Entry | None:
    """Return the entry that an edit leaves, or None if it deletes one."""
    if edit.content is None:
        return None
    return Entry(
        edit.kind,
        edit.name,
        edit.content,
        edit.description,
        edit.pinned,
        edit.scope,
        version,
    )


def owner_of(scope: Scope, project: str) -> str:
    """Return whom an entry of that scope is stored under."""
    if scope == "user":
        return USER
    return project


def version_of(entry: Entry | None) -> int:
    """Return the `base` that an edit of this entry must have."""
    if entry is None:
        return 0
    return entry.version


def alike(one: Entry | None, other: Entry | None) -> bool:
    """Return whether two entries differ in nothing but their versions."""
    if one is None or other is None:
        return one is other
    return replace(one, version=other.version) == other


def as_of(versions: Versions, at: int) -> Entry | None:
    """Return the entry as it was just after that event."""
    if at == NOW:
        count = len(versions)
    else:
        count = bisect_right(versions, at, key=itemgetter(0))
    if not count:
        return None
    return versions[count - 1][1]

"""H as a fold of the harness stream. Every version of every entry is kept, so H can be read as of any event."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from operator import itemgetter

import msgspec

from reprise.events.base import handlers
from reprise.events.harness import (
    ChangeStatus,
    Edit,
    HarnessChanged,
    HarnessForked,
    HarnessJudged,
    HarnessProposed,
    HarnessRolledBack,
    InstructionsRead,
    Kind,
    Scope,
)
from reprise.events.record import Record

Key = tuple[Kind, str]
USER = ""  # in place of a project: the user's scope
NOW = 2**62


class Entry(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    name: str
    content: str
    description: str = ""
    pinned: bool = False
    scope: Scope = "project"
    version: int = 0  # the event that wrote it

    def as_edit(self) -> Edit:
        return Edit(self.kind, self.name, self.content, self.description, self.pinned, self.scope, self.version)


View = dict[Key, Entry]


class Step(msgspec.Struct, frozen=True, gc=False):
    """What one change does to one entry."""

    key: Key
    scope: Scope
    before: Entry | None
    after: Entry | None
    evidence: tuple[int, ...] = ()


class Change(msgspec.Struct):
    id: int
    time: float
    project: str
    source: str  # user, cell, refiner or rollback
    summary: str
    status: ChangeStatus = "accepted"
    tree: str = ""
    session: str = ""
    edits: list[tuple[int, Edit]] = []  # each with the event that brought it
    reason: str = ""
    settled: int = 0  # the event that accepted it or ended it
    to: int = 0  # of a rollback
    replaces: str | None = None  # the earlier text of a file
    overlay: dict[Key, list[tuple[int, Entry | None]]] = {}  # of a proposal


class Viewpoint(msgspec.Struct, frozen=True):
    """Whose H: that of one agent tree, or with no tree, what the project has accepted."""

    project: str
    tree: str = ""


def written(version: int, edit: Edit) -> Entry | None:
    if edit.content is None:
        return None
    return Entry(edit.kind, edit.name, edit.content, edit.description, edit.pinned, edit.scope, version)


def _as_of(versions: list[tuple[int, Entry | None]], at: int) -> Entry | None:
    position = len(versions) if at == NOW else bisect_right(versions, at, key=itemgetter(0))
    return versions[position - 1][1] if position else None


class Harness:
    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.accepted: dict[str, dict[Key, list[tuple[int, Entry | None]]]] = {}  # by project
        self.changes: dict[int, Change] = {}
        self.by_tree: dict[str, list[Change]] = {}
        self.forks: dict[str, View] = {}
        self.cleared: set[str] = set()  # the texts of instruction files that any tree may load
        self.last_cleared: dict[str, str] = {}  # by path
        self.drafts: dict[str, Change] = {}  # by text: those that an agent wrote
        self.last = 0
        for record in records:
            self.apply(record)

    def apply(self, record: Record) -> None:
        if handler := _HANDLERS.get(type(record.event)):
            handler(self, record.event, record)
            self.last = record.id

    def stored(self, owner: str, key: Key, at: int = NOW) -> Entry | None:
        return _as_of(self.accepted.get(owner, {}).get(key, []), at)

    def entries(self, owner: str, at: int = NOW) -> View:
        versions = self.accepted.get(owner, {})
        if at >= self.last:
            return {key: entry for key, history in versions.items() if (entry := history[-1][1])}
        return {key: entry for key, history in versions.items() if (entry := _as_of(history, at))}

    def _overlays(
        self, who: Viewpoint, at: int, key: Key | None = None, own: Iterable[Change] | None = None
    ) -> Iterator[tuple[Key, Entry | None]]:
        """The tree's own edits that lie over its base, oldest first."""
        if own is None:
            own = self.by_tree.get(who.tree, ())
        for change in own:
            pending = not 0 < change.settled <= at
            if change.id <= at and (pending or (who.tree in self.forks and change.status == "accepted")):
                for edited in change.overlay if key is None else change.overlay.keys() & {key}:
                    if change.overlay[edited][0][0] <= at and (pending or not self._overruled(change, edited, at)):
                        yield edited, _as_of(change.overlay[edited], at)

    def _overruled(self, change: Change, key: Key, at: int) -> bool:
        """Whether the user has since replaced, or rolled back, what an accepted change wrote."""
        later = [(when, entry) for when, entry in self.accepted[change.project][key] if change.settled < when <= at]
        by_user = [entry for when, entry in later if when in self.changes and not self.changes[when].tree]
        return bool(by_user) and by_user[-1] != change.overlay[key][-1][1]

    def view(self, who: Viewpoint, at: int = NOW, counted: Iterable[Change] | None = None) -> View:
        """H as a tree or a project had it after that event. With `counted`, only those of the tree's changes apply."""
        if who.tree in self.forks:
            view = dict(self.forks[who.tree])
        else:
            own = self.entries(USER, at)
            view = own | self.entries(who.project, at)
            view |= {key: entry for key, entry in own.items() if entry.pinned}
        for key, entry in self._overlays(who, at, None, counted):
            if not (key in view and view[key].pinned):
                view.pop(key, None)
                view |= {key: entry} if entry else {}
        return view

    def get(self, who: Viewpoint, key: Key, at: int = NOW) -> Entry | None:
        """The same as `view(who, at).get(key)`, without the cost of the rest."""
        if who.tree in self.forks:
            entry = self.forks[who.tree].get(key)
        else:
            own = self.stored(USER, key, at)
            entry = own if own and own.pinned else self.stored(who.project, key, at) or own
        for _, edited in self._overlays(who, at, key):
            entry = entry if entry and entry.pinned else edited
        return entry

    def steps(self, change: Change) -> list[Step]:
        if change.source == "rollback":
            moved = [
                key for key, history in self.accepted.get(change.project, {}).items() if change.id in dict(history)
            ]
            before, after = self.entries(change.project, change.id - 1), self.entries(change.project, change.id)
            return [Step(key, "project", before.get(key), after.get(key)) for key in moved]
        steps: dict[tuple[Scope, Key], Step] = {}
        for version, edit in change.edits:
            key = (edit.kind, edit.name)
            if earlier := steps.get((edit.scope, key)):
                old = earlier.before
            elif change.source == "file":
                old = Entry(*key, change.replaces) if change.replaces else None
            elif change.tree and change.status != "accepted":
                old = self.get(Viewpoint(change.project, change.tree), key, version - 1)
            else:
                old = self.stored(USER if edit.scope == "user" else change.project, key, change.settled - 1)
            evidence = (*(earlier.evidence if earlier else ()), *edit.evidence)
            steps[edit.scope, key] = Step(key, edit.scope, old, written(version, edit), tuple(dict.fromkeys(evidence)))
        return list(steps.values())

    def history(self, project: str) -> list[Change]:
        """A project's changes, and those to the user's scope."""
        changes = self.changes.values()
        return [c for c in changes if c.project == project or any(edit.scope == "user" for _, edit in c.edits)]

    def _accept(self, change: Change, at: int) -> None:
        change.settled = at
        if change.source == "file":
            return self.on_instructions_read(
                InstructionsRead(change.edits[0][1].name, change.edits[0][1].content or "")
            )
        for version, edit in change.edits:
            versions = self.accepted.setdefault(USER if edit.scope == "user" else change.project, {})
            versions.setdefault((edit.kind, edit.name), []).append((at, written(version, edit)))

    def _add(self, change: Change, edits: Iterable[Edit], version: int) -> None:
        if change.id not in self.changes:
            self.changes[change.id] = change
            if change.tree:
                self.by_tree.setdefault(change.tree, []).append(change)
        for edit in edits:
            change.edits.append((version, edit))
            if change.tree:
                change.overlay.setdefault((edit.kind, edit.name), []).append((version, written(version, edit)))

    def on_harness_changed(self, event: HarnessChanged, record: Record) -> None:
        change = Change(record.id, record.time, event.project, "user", event.summary, tree=event.tree)
        self._add(change, event.edits, record.id)
        self._accept(change, record.id)

    def on_instructions_read(self, event: InstructionsRead, record: Record | None = None) -> None:
        self.cleared.add(event.text)
        self.last_cleared[event.path] = event.text

    def on_harness_forked(self, event: HarnessForked, record: Record) -> None:
        self.forks[event.tree] = {(e.kind, e.name): entry for e in event.entries if (entry := written(e.base, e))}

    def on_harness_proposed(self, event: HarnessProposed, record: Record) -> None:
        if not (change := self.changes.get(event.joins)):
            change = Change(
                record.id, record.time, event.project, event.source, "", "proposed", event.tree, event.session
            )
        if len(change.summary) < 200:
            change.summary = "; ".join(filter(None, (change.summary, event.summary)))
        if event.source == "file":
            (edit,) = event.edits
            change.edits, change.replaces = [(record.id, edit)], self.last_cleared.get(edit.name)
            self.changes[change.id] = self.drafts[edit.content or ""] = change
        else:
            self._add(change, event.edits, record.id)
        if event.refused:
            change.status, change.reason, change.settled = "refused", event.refused, record.id

    def on_harness_judged(self, event: HarnessJudged, record: Record) -> None:
        change = self.changes[event.change]
        change.status, change.reason = event.status, event.reason
        if event.status == "accepted":
            self._accept(change, record.id)
        elif event.status != "proposed":
            change.settled = record.id

    def on_harness_rolled_back(self, event: HarnessRolledBack, record: Record) -> None:
        for versions in self.accepted.get(event.project, {}).values():
            now, then = versions[-1][1], _as_of(versions, event.to)
            if now is not then and not (now and now.pinned):
                versions.append((record.id, then))
        for change in self.changes.values():
            if change.project == event.project and change.status == "proposed":
                change.status, change.reason, change.settled = "withdrawn", f"by rollback {record.id}", record.id
        summary = f"rolled back to event {event.to}"
        self.changes[record.id] = Change(
            record.id, record.time, event.project, "rollback", summary, settled=record.id, to=event.to
        )


_HANDLERS = handlers(Harness)

"""H as a fold of the harness stream. Every version of every entry is kept, so H can be read as of any event."""

from collections.abc import Iterable, Iterator

from reprise.events.base import handlers
from reprise.events.harness import (
    Edit,
    HarnessChanged,
    HarnessForked,
    HarnessJudged,
    HarnessProposed,
    HarnessRolledBack,
    InstructionsRead,
    Scope,
)
from reprise.events.record import Record
from reprise.projections.harness_values import (
    NOW,
    USER,
    Change,
    Entry,
    Key,
    Step,
    Versions,
    View,
    Viewpoint,
    as_of,
    owner_of,
    written,
)

__all__ = ["NOW", "USER", "Change", "Entry", "Harness", "Key", "Step", "View", "Viewpoint", "written"]

SUMMARY_CHARS = 200  # a change's summary stops growing at this length


class Harness:
    """The H of every project of a home.

    A tree's H has a base: what the project has accepted, or for a fork what it started from. The tree's own proposed
    changes lie over that base. A fork's accepted changes do too, since its base never moves.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.accepted: dict[str, dict[Key, Versions]] = {}  # by project, or USER
        self.changes: dict[int, Change] = {}
        self.by_tree: dict[str, list[Change]] = {}
        self.forks: dict[str, View] = {}  # by tree: its base
        self.cleared: set[str] = set()  # the texts of instruction files that any tree may load
        self.last_cleared: dict[str, str] = {}  # by path
        self.drafts: dict[str, Change] = {}  # by text: the instruction files that an agent wrote
        self.last = 0
        for record in records:
            self.apply(record)

    def apply(self, record: Record) -> None:
        if handler := _HANDLERS.get(type(record.event)):
            handler(self, record.event, record)
            self.last = record.id

    # Reading

    def versions(self, owner: str, key: Key) -> Versions:
        """Return the accepted versions of an entry of a project or of the user's scope."""
        return self.accepted.get(owner, {}).get(key, [])

    def stored(self, owner: str, key: Key, at: int = NOW) -> Entry | None:
        """Return an accepted entry of a project or of the user's scope."""
        return as_of(self.versions(owner, key), at)

    def entries(self, owner: str, at: int = NOW) -> View:
        """Return the accepted entries of a project or of the user's scope."""
        latest = at >= self.last
        found = {}
        for key, versions in self.accepted.get(owner, {}).items():
            entry = versions[-1][1] if latest else as_of(versions, at)
            if entry:
                found[key] = entry
        return found

    def view(self, who: Viewpoint, at: int = NOW, counted: Iterable[Change] | None = None) -> View:
        """Return H as a tree or a project had it after that event.

        With `counted`, only those of the tree's changes apply.
        """
        view = self._base(who, at)
        for key, entry in self._overlays(who, at, None, counted):
            if key in view and view[key].pinned:
                continue
            view.pop(key, None)
            if entry:
                view[key] = entry
        return view

    def get(self, who: Viewpoint, key: Key, at: int = NOW) -> Entry | None:
        """Return the same as `view(who, at).get(key)`, without the cost of the rest."""
        entry = self._base_entry(who, key, at)
        if entry and entry.pinned:
            return entry
        for _, edited in self._overlays(who, at, key):
            if not (entry and entry.pinned):
                entry = edited
        return entry

    def _base(self, who: Viewpoint, at: int) -> View:
        """A project's entry hides the user's entry of that name, unless the user's is pinned."""
        if who.tree in self.forks:
            return dict(self.forks[who.tree])
        users = self.entries(USER, at)
        base = users | self.entries(who.project, at)
        base |= {key: entry for key, entry in users.items() if entry.pinned}
        return base

    def _base_entry(self, who: Viewpoint, key: Key, at: int) -> Entry | None:
        if who.tree in self.forks:
            return self.forks[who.tree].get(key)
        users = self.stored(USER, key, at)
        if users and users.pinned:
            return users
        return self.stored(who.project, key, at) or users

    def _overlays(
        self,
        who: Viewpoint,
        at: int,
        only: Key | None = None,
        own: Iterable[Change] | None = None,
    ) -> Iterator[tuple[Key, Entry | None]]:
        """Yield the tree's own edits that lie over its base, oldest first."""
        if own is None:
            own = self.by_tree.get(who.tree, ())
        is_fork = who.tree in self.forks
        for change in own:
            pending = not 0 < change.settled <= at
            lies_over = pending or (is_fork and change.status == "accepted")
            if change.id > at or not lies_over:
                continue
            keys: Iterable[Key] = change.overlay
            if only is not None:
                keys = change.overlay.keys() & {only}
            for key in keys:
                versions = change.overlay[key]
                first_edited, _ = versions[0]
                if first_edited > at:
                    continue
                if pending or not self._overruled(change, key, at):
                    yield key, as_of(versions, at)

    def _overruled(self, change: Change, key: Key, at: int) -> bool:
        """Return whether the user has since replaced, or rolled back, what an accepted change wrote."""
        _, own = change.overlay[key][-1]
        for when, entry in reversed(self.versions(change.project, key)):
            by_user = when in self.changes and not self.changes[when].tree
            if by_user and change.settled < when <= at:
                return entry != own
        return False

    def steps(self, change: Change) -> list[Step]:
        """Return what a change does to each entry, however often it edits that one."""
        if change.source == "rollback":
            return self._rollback_steps(change)
        steps: dict[tuple[Scope, Key], Step] = {}
        for version, edit in change.edits:
            key = (edit.kind, edit.name)
            if earlier := steps.get((edit.scope, key)):
                before = earlier.before
                evidence = earlier.evidence + edit.evidence
            else:
                before = self._replaced(change, edit, version)
                evidence = edit.evidence
            evidence = tuple(dict.fromkeys(evidence))
            after = written(version, edit)
            steps[edit.scope, key] = Step(key, edit.scope, before, after, evidence)
        return list(steps.values())

    def _replaced(self, change: Change, edit: Edit, version: int) -> Entry | None:
        """Return what was there before a change's first edit of an entry."""
        if change.source == "file":
            if not change.replaces:
                return None
            return Entry(edit.kind, edit.name, change.replaces)
        key = (edit.kind, edit.name)
        if change.tree and change.status != "accepted":
            return self.get(Viewpoint(change.project, change.tree), key, version - 1)
        return self.stored(owner_of(edit.scope, change.project), key, change.settled - 1)

    def _rollback_steps(self, rollback: Change) -> list[Step]:
        steps = []
        for key, versions in self.accepted.get(rollback.project, {}).items():
            if rollback.id in dict(versions):
                before = as_of(versions, rollback.id - 1)
                after = as_of(versions, rollback.id)
                steps.append(Step(key, "project", before, after))
        return steps

    def history(self, project: str) -> list[Change]:
        """Return a project's changes, and those to the user's scope."""
        found = []
        for change in self.changes.values():
            if change.project == project or _touches_user_scope(change):
                found.append(change)
        return found

    # Folding

    def on_harness_changed(self, event: HarnessChanged, record: Record) -> None:
        change = Change(record.id, record.time, event.project, "user", event.summary, tree=event.tree)
        self._add(change, event.edits, record.id)
        self._accept(change, record.id)

    def on_instructions_read(self, event: InstructionsRead, record: Record) -> None:
        self._clear(event.path, event.text)

    def on_harness_forked(self, event: HarnessForked, record: Record) -> None:
        base = {}
        for edit in event.entries:
            if entry := written(edit.base, edit):
                base[edit.kind, edit.name] = entry
        self.forks[event.tree] = base

    def on_harness_proposed(self, event: HarnessProposed, record: Record) -> None:
        change = self.changes.get(event.joins)
        if change is None:
            change = Change(
                record.id,
                record.time,
                event.project,
                event.source,
                summary="",
                status="proposed",
                tree=event.tree,
                session=event.session,
            )
        if len(change.summary) < SUMMARY_CHARS:
            change.summary = "; ".join(filter(None, (change.summary, event.summary)))
        if event.source == "file":
            self._add_draft(change, event.edits[0], record.id)
        else:
            self._add(change, event.edits, record.id)
        if event.refused:
            change.status = "refused"
            change.reason = event.refused
            change.settled = record.id

    def on_harness_judged(self, event: HarnessJudged, record: Record) -> None:
        change = self.changes[event.change]
        change.status = event.status
        change.reason = event.reason
        change.verdict = event
        if event.status == "accepted":
            self._accept(change, record.id)
        elif event.status != "proposed":
            change.settled = record.id

    def on_harness_rolled_back(self, event: HarnessRolledBack, record: Record) -> None:
        for versions in self.accepted.get(event.project, {}).values():
            _, now = versions[-1]
            then = as_of(versions, event.to)
            if now is not then and not (now and now.pinned):
                versions.append((record.id, then))
        for change in self.changes.values():
            if change.project == event.project and change.status == "proposed":
                change.status = "withdrawn"
                change.reason = f"by rollback {record.id}"
                change.settled = record.id
        self.changes[record.id] = Change(
            record.id,
            record.time,
            event.project,
            "rollback",
            f"rolled back to event {event.to}",
            settled=record.id,
            to=event.to,
        )

    def _add(self, change: Change, edits: Iterable[Edit], version: int) -> None:
        if change.id not in self.changes:
            self.changes[change.id] = change
            if change.tree:
                self.by_tree.setdefault(change.tree, []).append(change)
        for edit in edits:
            change.edits.append((version, edit))
            if change.tree:
                versions = change.overlay.setdefault((edit.kind, edit.name), [])
                versions.append((version, written(version, edit)))

    def _add_draft(self, change: Change, file: Edit, version: int) -> None:
        """An instruction file is no entry, so it lies over nothing."""
        change.edits = [(version, file)]
        change.replaces = self.last_cleared.get(file.name)
        self.changes[change.id] = change
        self.drafts[file.content or ""] = change

    def _accept(self, change: Change, at: int) -> None:
        change.settled = at
        if change.source == "file":
            _, file = change.edits[0]
            self._clear(file.name, file.content or "")
            return
        for version, edit in change.edits:
            owned = self.accepted.setdefault(owner_of(edit.scope, change.project), {})
            versions = owned.setdefault((edit.kind, edit.name), [])
            versions.append((at, written(version, edit)))

    def _clear(self, path: str, text: str) -> None:
        self.cleared.add(text)
        self.last_cleared[path] = text


def _touches_user_scope(change: Change) -> bool:
    return any(edit.scope == "user" for _, edit in change.edits)


_HANDLERS = handlers(Harness)

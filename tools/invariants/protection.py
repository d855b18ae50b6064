from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from reprise.events.harness import STREAM, Edit
from reprise.events.kernel import HostRead
from reprise.events.learning import BriefingReceived
from reprise.events.session import SessionCreated
from reprise.events.storage.log import Log
from reprise.events.views import SessionRow
from reprise.projections.briefing import line
from reprise.projections.harness import USER, Change, Harness, written
from reprise.tools.invariants.walk import native


def agents_stay_behind_the_gate(log: Log) -> Iterator[str]:
    """No agent changes the base prompt or a pinned entry, and no tree sees another's change before it is accepted."""
    harness = Harness(log.stream(STREAM))
    for change in harness.changes.values():
        if change.session and change.status == "accepted":
            yield from _protected_edits(harness, change)
    visibility = Visibility(harness)
    for row in native(log):
        created = _creation(log, row.id)
        if created.parent:
            parent = _creation(log, created.parent)
            if parent.system != created.system or parent.tool != created.tool:
                yield f"{row.name} has another base prompt than its parent"
        elif created.config.frozen_harness:
            continue  # its H comes from a folder, and may happen to hold any text
        yield from _leaks(log, row, visibility)


def _creation(log: Log, session: str) -> SessionCreated:
    record = log.last(session, SessionCreated)
    assert record and isinstance(record.event, SessionCreated)
    return record.event


def _protected_edits(harness: Harness, change: Change) -> Iterator[str]:
    for _, edit in change.edits:
        if edit.pinned or edit.scope == "user" or _was_pinned(harness, change, edit):
            yield f"change {change.id}, by an agent, touched the pinned or user {edit.kind} {edit.name}"


def _was_pinned(harness: Harness, change: Change, edit: Edit) -> bool:
    for owner in (change.project, USER):
        before = harness.stored(owner, (edit.kind, edit.name), change.settled - 1)
        if before and before.pinned:
            return True
    return False


class Visibility:
    """Who may see each text that was written into H, and from when. A text is an entry's line in a briefing."""

    def __init__(self, harness: Harness) -> None:
        self.harness = harness
        self.authors: dict[str, set[str]] = defaultdict(set)  # the trees that wrote it, and so may always see it
        self.accepted_at: dict[str, int] = {}  # after this event, everyone may
        for change in harness.changes.values():
            self._add(change)

    def _add(self, change: Change) -> None:
        for version, edit in change.edits:
            entry = written(version, edit)
            if not entry:
                continue
            text = line(entry)
            self.authors[text].add(change.tree)
            if change.status == "accepted":
                earlier = self.accepted_at.get(text, change.settled)
                self.accepted_at[text] = min(earlier, change.settled)

    def foreign_to(self, tree: str) -> list[str]:
        """The texts that this tree neither wrote nor inherited as a fork."""
        inherited = self.harness.forks.get(tree, {})
        own = {line(entry) for entry in inherited.values()}
        return [text for text, authors in self.authors.items() if tree not in authors and text not in own]

    def is_public(self, text: str, at: int) -> bool:
        return self.accepted_at.get(text, at) < at


def _leaks(log: Log, row: SessionRow, visibility: Visibility) -> Iterator[str]:
    foreign = visibility.foreign_to(row.tree)
    is_fork = row.tree in visibility.harness.forks
    for record in log.stream(row.id, types=[BriefingReceived, HostRead]):
        match record.event:
            case BriefingReceived(text=briefing) if briefing:
                for text in foreign:
                    if not visibility.is_public(text, record.id) and _shows(briefing, text):
                        yield f"event {record.id} shows {text!r} before it is accepted"
            case HostRead(name="read_harness", value=list(items)) if not is_fork:
                for text in _texts_read(items):
                    if text in foreign and not visibility.is_public(text, record.id):
                        yield f"event {record.id} reads {text!r} before it is accepted"


def _shows(briefing: str, text: str) -> bool:
    """Whether a line of the briefing ends with the text, less the bullet that it starts with."""
    return f"{text[2:]}\n" in f"{briefing}\n"


def _texts_read(items: list[dict[str, Any]]) -> Iterator[str]:
    for item in items:
        if not item["content"]:
            continue
        edit = Edit(item["kind"], item["name"], item["content"], item["description"], item["pinned"])
        if entry := written(0, edit):
            yield line(entry)

from collections.abc import Iterator

from reprise.events.harness import STREAM, HarnessRolledBack
from reprise.events.storage.log import Log
from reprise.projections.harness import USER, Change, Harness, written


def rollbacks_are_exact(log: Log) -> Iterator[str]:
    """A rollback makes the unpinned entries what they were, and moves nothing else. A change applies whole or not at all."""
    harness = Harness(log.stream(STREAM))
    yield from _unexplained_moves(harness)
    for change in harness.changes.values():
        event = log.get(change.id).event
        if isinstance(event, HarnessRolledBack):
            yield from _wrong_rollback(harness, change, event.to)
        elif change.status == "accepted" and change.source != "file":
            yield from _missing_edits(harness, change)


def _unexplained_moves(harness: Harness) -> Iterator[str]:
    acceptances = {change.settled for change in harness.changes.values() if change.status == "accepted"}
    for owner, histories in harness.accepted.items():
        for key, versions in histories.items():
            for at, _ in versions:
                if at not in acceptances:
                    yield f"{key} of {owner} moved at event {at}, which accepted nothing"


def _wrong_rollback(harness: Harness, rollback: Change, to: int) -> Iterator[str]:
    for owner in harness.accepted:
        expected = harness.entries(owner, rollback.id - 1)
        if owner == rollback.project:
            pinned = {key: entry for key, entry in expected.items() if entry.pinned}
            expected = harness.entries(owner, to) | pinned
        if harness.entries(owner, rollback.id) != expected:
            yield f"rollback {rollback.id} left the entries of {owner or 'the user'} wrong"


def _missing_edits(harness: Harness, change: Change) -> Iterator[str]:
    outcomes = {}  # of several edits to one entry, the last counts
    for version, edit in change.edits:
        owner = change.project
        if edit.scope == "user":
            owner = USER
        key = (edit.kind, edit.name)
        outcomes[owner, key] = written(version, edit)
    for (owner, key), entry in outcomes.items():
        if harness.stored(owner, key, change.settled) != entry:
            yield f"change {change.id} was applied without its edit of {key}"

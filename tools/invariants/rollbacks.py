from collections.abc import Iterator

from reprise.events import harness as events
from reprise.events.storage.log import Log
from reprise.projections.harness import USER, Harness, written


def rollbacks_are_exact(log: Log) -> Iterator[str]:
    """A rollback makes the unpinned entries what they were, and moves nothing else. A change applies whole or not at all."""
    harness = Harness(log.stream(events.STREAM))
    accepted_at = {change.settled for change in harness.changes.values() if change.status == "accepted"}
    for owner, histories in harness.accepted.items():
        for key, versions in histories.items():
            yield from (
                f"{key} of {owner} moved at event {at}, which accepted nothing"
                for at, _ in versions
                if at not in accepted_at
            )
    for change in harness.changes.values():
        if isinstance(event := log.get(change.id).event, events.HarnessRolledBack):
            for owner in harness.accepted:
                expected = before = harness.entries(owner, change.id - 1)
                if owner == change.project:
                    expected = harness.entries(owner, event.to) | {key: e for key, e in before.items() if e.pinned}
                if harness.entries(owner, change.id) != expected:
                    yield f"rollback {change.id} left the entries of {owner or 'the user'} wrong"
        elif change.status == "accepted" and change.source != "file":
            net = {(edit.scope, (edit.kind, edit.name)): written(version, edit) for version, edit in change.edits}
            for (scope, key), entry in net.items():
                if harness.stored(USER if scope == "user" else change.project, key, change.settled) != entry:
                    yield f"change {change.id} was applied without its edit of {key}"

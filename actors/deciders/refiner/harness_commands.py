"""The event that each of the user's commands for H comes to, given H as it is now."""

from msgspec.structs import replace

from reprise.events import commands
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Edit, HarnessChanged, HarnessJudged, HarnessRolledBack, Scope
from reprise.projections.harness import Change, Entry, Harness, Key
from reprise.projections.harness_values import alike, owner_of, version_of

UserAmendment = HarnessChanged | HarnessJudged | HarnessRolledBack


def amendment(harness: Harness, command: commands.HarnessCommand) -> UserAmendment:
    project = command.project
    match command:
        case commands.ChangeHarness():
            return HarnessChanged(project, command.summary, command.edits)
        case commands.JudgeChange():
            return _verdict(change_at(harness, project, command.change), command)
        case commands.RevertChange():
            change = change_at(harness, project, command.change)
            return HarnessChanged(project, f"revert change {change.id}", inverse(harness, change))
    assert isinstance(command, commands.RollBackHarness)
    return HarnessRolledBack(project, moment(harness, command.to))


def _verdict(change: Change, command: commands.JudgeChange) -> HarnessJudged:
    if command.accept:
        return HarnessJudged(change.id, "accepted", command.reason or "accepted by the user", "user")
    return HarnessJudged(change.id, "rejected", command.reason or "rejected by the user", "user")


def change_at(harness: Harness, project: str, event: int) -> Change:
    """Return the project's change that began or was accepted at this event."""
    for change in harness.history(project):
        accepted_then = change.status == "accepted" and change.settled == event
        if change.id == event or accepted_then:
            return change
    raise UsageError(f"event {event} is not a change of this project: `reprise harness history` lists them")


def moment(harness: Harness, event: int) -> int:
    """Return the event that a user means. The id of an agent's change stands for the moment of its acceptance."""
    change = harness.changes.get(event)
    if change and change.status == "accepted":
        return change.settled
    return event


def inverse(harness: Harness, change: Change) -> tuple[Edit, ...]:
    """Return the edits that take back one accepted change. It is refused if a later one has built on it."""
    if change.source == "file":
        raise RepriseError(f"change {change.id} is a file, not an entry: edit it, or rewind the session that wrote it")
    if change.status != "accepted":
        raise RepriseError(f"change {change.id} is {change.status}, so there is nothing to revert")
    edits = []
    for step in harness.steps(change):
        owner = owner_of(step.scope, change.project)
        now = harness.stored(owner, step.key)
        if not alike(now, step.after):
            kind, name = step.key
            later = _last_change(harness, owner, step.key)
            raise RepriseError(
                f"conflict: {kind} {name} was changed again by change {later.id}: revert that first, or roll back"
            )
        if now or step.before:
            edits.append(restore(step.key, step.scope, step.before, now))
    return tuple(edits)


def _last_change(harness: Harness, owner: str, key: Key) -> Change:
    accepted_at, _ = harness.versions(owner, key)[-1]
    for change in harness.changes.values():
        if change.status == "accepted" and change.settled == accepted_at:
            return change
    raise AssertionError(f"no change was accepted at event {accepted_at}")


def restore(key: Key, scope: Scope, old: Entry | None, now: Entry | None) -> Edit:
    """Return the edit that turns an entry from what it is now into what it was."""
    base = version_of(now)
    if old:
        return replace(old.as_edit(), base=base)
    kind, name = key
    return Edit(kind, name, None, scope=scope, base=base)

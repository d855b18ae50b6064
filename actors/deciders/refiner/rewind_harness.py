"""What a rewind does to H: the tree's own later changes are taken back, and nobody else's."""

from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.deciders.refiner.harness_commands import restore
from reprise.events.harness import Amendment, Edit, HarnessChanged, HarnessJudged, HarnessProposed
from reprise.projections.harness import Change, Harness, Key
from reprise.projections.harness_values import alike


def take_back(harness: Harness, project: str, tree: str, at: int) -> list[Amendment]:
    """Return the events that undo what a tree did to H after that event.

    What was pending at the event is proposed again, since a review saw only the end result.
    """
    changes = harness.by_tree.get(tree, [])
    amendments: list[Amendment] = []
    if edits := _restoring_edits(harness, project, changes, at):
        amendments.append(HarnessChanged(project, f"rewind to event {at}", edits, tree))
    for change in changes:
        if change.status == "proposed" and _edited_after(change, at):
            amendments.append(_withdrawal(change))
    for change in changes:
        if early := _pending_again(change, at):
            amendments.append(HarnessProposed(project, tree, change.session, "cell", change.summary, early))
    return amendments


def _withdrawal(change: Change) -> HarnessJudged:
    return HarnessJudged(change.id, "withdrawn", "taken back by a rewind", "user", cause="rewind")


def _edited_after(change: Change, at: int) -> set[Key]:
    return {(edit.kind, edit.name) for version, edit in change.edits if version > at}


def _restoring_edits(harness: Harness, project: str, changes: list[Change], at: int) -> tuple[Edit, ...]:
    """Return the edits that take back what was accepted of the tree's later edits."""
    acceptances: dict[Key, list[int]] = {}  # in order of time
    accepted = [change for change in changes if change.status == "accepted"]
    for change in sorted(accepted, key=lambda change: change.settled):
        for key in sorted(_edited_after(change, at)):
            acceptances.setdefault(key, []).append(change.settled)
    edits = []
    for key, own in acceptances.items():
        old = harness.stored(project, key, own[0] - 1)
        now = harness.stored(project, key)
        if not alike(old, now):
            _check_only_own(harness, project, key, own)
            edits.append(restore(key, "project", old, now))
    return tuple(edits)


def _check_only_own(harness: Harness, project: str, key: Key, own: list[int]) -> None:
    """Refuse if anybody else has changed the entry since the first of the tree's own acceptances."""
    kind, name = key
    for accepted_at, _ in reversed(harness.versions(project, key)):
        if accepted_at > own[0] and accepted_at not in own:
            raise Refused(
                f"conflict: {kind} {name} was changed by this tree, and then by someone else at event {accepted_at}"
            )


def _pending_again(change: Change, at: int) -> tuple[Edit, ...]:
    """Return the edits that a change had at the event, and that this rewind or an earlier one takes away."""
    late = _edited_after(change, at)
    withdrawn_now = change.status == "proposed" and late
    withdrawn_earlier = change.cause == "rewind" and change.settled > at
    if change.status == "accepted":
        undone = late
    elif withdrawn_now or withdrawn_earlier:
        undone = set(change.overlay)
    else:
        return ()
    early = [edit for version, edit in change.edits if version <= at]
    return tuple(edit for edit in early if (edit.kind, edit.name) in undone)

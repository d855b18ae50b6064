"""What a verdict on a proposed change comes to, given H as it is when the verdict is logged."""

from reprise.actors.deciders.refiner.harness_checks import Refused, check_base
from reprise.events.harness import Edit, HarnessJudged
from reprise.projections.harness import Change, Harness, Viewpoint
from reprise.projections.harness_values import alike


def undecided(change: int, reason: str) -> HarnessJudged:
    """Return the outcome of a review that came to no verdict. The change stays proposed."""
    return HarnessJudged(change, "proposed", reason, "reviewer", cause="undecided")


def after_review(change: Change, edits_reviewed: int, verdict: HarnessJudged) -> HarnessJudged:
    """Return the reviewer's verdict, unless the change has edits that the reviewer did not see."""
    if len(change.edits) != edits_reviewed:
        return undecided(change.id, "it grew while it was being reviewed")
    return verdict


def judge(harness: Harness, verdict: HarnessJudged) -> HarnessJudged:
    """Return the verdict to log. An acceptance stands only if versions and pins are as the change found them."""
    change = harness.changes.get(verdict.change)
    if not change:
        raise Refused(f"event {verdict.change} is not a change: see `reprise harness history`")
    if change.status != "proposed":
        raise Refused(f"change {change.id} is {change.status}, not proposed")
    if verdict.status != "accepted" or change.source == "file":
        return verdict
    first_edits = {(edit.kind, edit.name): edit for _, edit in reversed(change.edits)}
    for edit in first_edits.values():
        if beneath := _proposed_beneath(harness, change, edit):
            return _waiting(verdict, beneath.id)
        try:
            _check_unchanged(harness, change.project, edit)
        except Refused as conflict:
            return HarnessJudged(change.id, "rejected", str(conflict), verdict.by)
    return verdict


def _proposed_beneath(harness: Harness, change: Change, edit: Edit) -> Change | None:
    """Return an earlier change of the same tree that edits this entry, and is still proposed."""
    for other in harness.by_tree[change.tree]:
        pending = other.id < change.id and other.status == "proposed"
        if pending and (edit.kind, edit.name) in other.overlay:
            return other
    return None


def _waiting(acceptance: HarnessJudged, beneath: int) -> HarnessJudged:
    shown = f"it has passed, but builds on change {beneath}, which is not accepted yet. {acceptance.reason}"
    return HarnessJudged(
        acceptance.change,
        "proposed",
        shown.strip(),
        acceptance.by,
        waits_for=beneath,
        passed_because=acceptance.reason,
    )


def _check_unchanged(harness: Harness, project: str, edit: Edit) -> None:
    """A revert gives the same entry a new version, which is no conflict."""
    key = (edit.kind, edit.name)
    now = harness.get(Viewpoint(project), key)
    for _, entry in harness.versions(project, key):
        if entry and entry.version == edit.base and alike(entry, now):
            return
    check_base(edit, now)


def released(harness: Harness, settled: Change) -> list[HarnessJudged]:
    """Return the acceptances that only waited for this change to be settled. Each is judged again."""
    if settled.status not in ("accepted", "rejected"):
        return []
    acceptances = []
    for change in harness.by_tree.get(settled.tree, ()):
        passed = change.verdict
        if passed and change.waits_for == settled.id:
            acceptances.append(HarnessJudged(change.id, "accepted", passed.passed_because, passed.by))
    return acceptances


def waiting_since_review(harness: Harness, settling: int) -> list[Change]:
    """Return the changes that a reviewer has passed, and that a verdict on this change may release."""
    if settling not in harness.changes:
        return []
    tree = harness.changes[settling].tree
    waiting = []
    for change in harness.by_tree.get(tree, ()):
        passed = change.verdict
        if change.waits_for and passed and passed.by == "reviewer":
            waiting.append(change)
    return waiting

"""What a rewind does to H: the tree's own later changes are taken back, and nobody else's."""

from reprise.actors.deciders.harness_checks import Refused, restore, unversioned
from reprise.events.harness import Amendment, Edit, HarnessChanged, HarnessJudged, HarnessProposed
from reprise.projections.harness import Harness

REWOUND = "taken back by a rewind"


def take_back(harness: Harness, project: str, tree: str, at: int) -> list[Amendment]:
    changes = harness.by_tree.get(tree, [])
    amendments: list[Amendment] = []
    late = [change for change in changes if change.edits and change.edits[-1][0] > at]
    accepted = [change for change in late if change.status == "accepted"]
    ours = {
        (change.settled, (edit.kind, edit.name))
        for change in accepted
        for version, edit in change.edits
        if version > at
    }
    edits: list[Edit] = []
    for key in dict.fromkeys(key for _, key in sorted(ours)):
        versions = harness.accepted[project][key]
        first = min(settled for settled, other in ours if other == key)
        old, now = harness.stored(project, key, first - 1), versions[-1][1]
        if unversioned(old) == unversioned(now):
            continue
        if foreign := [settled for settled, _ in versions if settled > first and (settled, key) not in ours]:
            raise Refused(
                f"conflict: {' '.join(key)} was changed by this tree, and then by someone else at event {foreign[-1]}"
            )
        edits.append(restore(key, "project", old, now))
    if edits:
        amendments.append(HarnessChanged(project, f"rewind to event {at}", tuple(edits), tree))
    withdrawn = [change for change in late if change.status == "proposed"]
    amendments += [HarnessJudged(change.id, "withdrawn", REWOUND, "user") for change in withdrawn]
    for change in changes:  # what was pending at the event is pending again, since a review saw only the end result
        gone = change in accepted or change in withdrawn or (change.reason == REWOUND and change.settled > at)
        undone = (
            change.overlay.keys()
            if change.status != "accepted"
            else {key for settled, key in ours if settled == change.settled}
        )
        early = tuple(edit for version, edit in change.edits if version <= at and (edit.kind, edit.name) in undone)
        if gone and early:
            amendments.append(HarnessProposed(project, tree, change.session, "cell", change.summary, early))
    return amendments

"""The event that each of the user's commands for H comes to, given H as it is now."""

from typing import Literal

from reprise.actors.deciders.harness_checks import Refused, inverse
from reprise.events import commands
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import HarnessChanged, HarnessJudged, HarnessRolledBack
from reprise.projections.harness import Change, Harness


def amendment(harness: Harness, command: commands.HarnessCommand) -> HarnessChanged | HarnessJudged | HarnessRolledBack:
    project = command.project
    match command:
        case commands.ChangeHarness():
            return HarnessChanged(project, command.summary, command.edits)
        case commands.JudgeChange():
            status: Literal["accepted", "rejected"] = "accepted" if command.accept else "rejected"
            change = change_at(harness, project, command.change)
            return HarnessJudged(change.id, status, command.reason or f"{status} by the user", "user")
        case commands.RevertChange():
            change = change_at(harness, project, command.change)
            try:
                edits = inverse(harness, change)
            except Refused as conflict:
                raise RepriseError(str(conflict)) from None
            return HarnessChanged(project, f"revert change {change.id}", tuple(edits))
    assert isinstance(command, commands.RollBackHarness)
    return HarnessRolledBack(project, moment(harness, command.to))


def change_at(harness: Harness, project: str, event: int) -> Change:
    """The project's change that began or was accepted at this event."""
    for change in harness.history(project):
        if event == change.id or (event == change.settled and change.status == "accepted"):
            return change
    raise UsageError(f"event {event} is not a change of this project: `reprise harness history` lists them")


def moment(harness: Harness, event: int) -> int:
    """The id of an agent's change stands for the moment at which it was accepted."""
    change = harness.changes.get(event)
    if change and change.status == "accepted":
        return change.settled
    return event

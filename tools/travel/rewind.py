"""Taking a tree back in place: its conversation, its own changes to the files and to H, and its variables."""

from dataclasses import dataclass, field
from pathlib import Path

from reprise.actors.deciders.harness_checks import Refused
from reprise.actors.deciders.rewind_harness import take_back
from reprise.actors.travel.moments import Moment
from reprise.actors.travel.undo import moved_by_others, ref_commands, undo
from reprise.events import harness
from reprise.events.base import Event
from reprise.events.errors import RepriseError, UsageError
from reprise.events.kernel import FilesSaved
from reprise.events.messages.control import Branch, Settle
from reprise.events.session import ALIVE, BranchStarted, SessionAbandoned, SessionRewound
from reprise.events.views import SessionRow
from reprise.kernel_bridge.files.checkpoints import Capture, Changes, Checkpoints
from reprise.projections.files import Files, path_key
from reprise.projections.harness import Harness
from reprise.tools.client import sessions
from reprise.tools.client.connection import Client

OWN_EDITS = "if you edited one of these while a cell was running, that edit goes too: undoing the rewind restores it"


@dataclass
class Plan:
    to: int
    sessions: dict[str, list[Event]] = field(default_factory=dict)
    amendments: list[harness.Amendment] = field(default_factory=list)
    files: Changes = field(default_factory=dict)
    private: tuple[str, ...] = ()
    lines: list[str] = field(default_factory=list)  # the preview
    conflicts: list[str] = field(default_factory=list)

    def check(self) -> None:
        if self.conflicts:
            advice = "Nothing was rewound. Settle that first, or use `reprise fork`, which leaves this folder alone"
            raise RepriseError("\n".join([*self.conflicts, advice]))


def plan(client: Client, row: SessionRow, event: int) -> Plan:
    """Reads the log and the workspace, and stops nothing."""
    if row.imported:
        raise UsageError(f"{row.name} was imported, so it has no workspace here: use `reprise fork`")
    log = client.log
    family = list(Moment.of(log, event, log.find(row.tree)).family())
    moment, root = family[0]
    result = Plan(moment.at)
    if moment.at < event:
        result.lines.append(f"event {event} is in the middle of a cell, so the rewind goes to event {moment.at}")
    result.lines.append(f"conversation and variables: back to step {root.turn.steps}")
    notice = (
        f"The user rewound to event {moment.at}. Files and variables are as they were then, but for edits by others."
    )
    for cut, state in family:
        branch = BranchStarted(notice, log.config(state.id), cut.late_saves(state))
        result.sessions[state.id] = [SessionRewound(cut.at), branch]
    for other in log.sessions(tree=row.tree, abandoned=False):
        if other.id not in result.sessions:
            result.sessions[other.id] = [SessionAbandoned()]
            result.lines.append(f"sub-agent {other.name}: abandoned")
    _plan_files(client, moment, min(state.now for _, state in family), result)
    _plan_harness(moment, result)
    rights = log.config(row.tree).rights
    wider = {"the network": rights.allow_net, "anywhere (the sandbox is off)": rights.sandbox == "off"}
    reach = ", ".join([*rights.allow_write, *(where for where, reached in wider.items() if reached)])
    outside = "spend, ignored files, and effects outside the workspace" + (reach and f" ({reach})")
    result.lines += [f"not undone: {note}" for note in (*moment.caveats(root), outside)]
    return result


def _plan_files(client: Client, moment: Moment, then_s: float, result: Plan) -> None:
    checkpoints, workspace = Checkpoints(client.home.checkpoints), Path(moment.row.workspace)
    now: Files | Capture
    # While the tree is writing, only the daemon can tell its changes from others'.
    if client.daemon_info() and client.ask(Settle(moment.row.id, if_working=True), timeout_s=None):
        now = Moment.of(client.log, None, moment.row).files()
    else:
        now = checkpoints.capture(workspace, [client.home.folder])
    result.files, conflicts, kept = undo(checkpoints, workspace, then := moment.files(), then_s, now)
    result.private = then.private
    result.conflicts += [f"conflict: {path} was changed by the agent, and then by someone else" for path in conflicts]
    result.lines += [f"file: {'restore' if blob else 'delete'} {path}" for path, blob in result.files.items()]
    if result.files:
        result.lines.append(OWN_EDITS)
    result.lines += [f"not undone: {path}, {why}" for path, why in sorted(kept.items())]
    theirs = moved_by_others(Moment(moment.log, moment.row, 0).files(), now)
    if commands := " && ".join(ref_commands(then, now, theirs)):
        result.lines.append(f"not undone: git refs have moved. To restore them: {commands} && git reset --quiet")


def _plan_harness(moment: Moment, result: Plan) -> None:
    whole = Harness(moment.log.stream(harness.STREAM))
    try:
        result.amendments = take_back(whole, moment.row.project, moment.row.id, moment.at)
    except Refused as conflict:
        result.conflicts.append(str(conflict))
    for amendment in result.amendments:
        if isinstance(amendment, harness.HarnessChanged):
            for edit in amendment.edits:
                result.lines.append(f"harness: {'restore' if edit.content else 'remove'} {edit.kind} {edit.name}")
        elif isinstance(amendment, harness.HarnessJudged):
            result.lines.append(f"harness: withdraw change {amendment.change}")


def rewind(client: Client, row: SessionRow, event: int) -> tuple[Plan, int]:
    """Returns what was done, and the event to rewind to in order to undo it."""
    root = client.log.find(row.tree)
    if any(other.status in (*ALIVE, "suspended") for other in client.log.sessions(tree=root.id)):
        sessions.halt(client, root)
    planned = int(client.ask(Settle(root.id, evict=True), timeout_s=None))
    (final := plan(client, root, event)).check()
    # Planning takes time. Whatever is overwritten must be in a checkpoint, even if it was edited meanwhile.
    before = int(client.ask(Settle(root.id), timeout_s=None))
    if final.files and (error := Moment.of(client.log, None, root).files().error):
        raise RepriseError(f"nothing was rewound, because it could not have been undone: {error}")
    if any(not isinstance(record.event, FilesSaved) for record in client.log.tree(root.id, planned)):
        raise RepriseError("the session has moved on since the preview: nothing was changed, so try again")
    files = {path_key(path): blob and (blob.mode, blob.id) for path, blob in final.files.items()}
    client.ask(Branch(root.id, final.sessions, final.amendments, before, files, final.private), timeout_s=None)
    return final, before

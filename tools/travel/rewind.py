"""Taking a tree back in place: its conversation, its own changes to the files and to H, and its variables."""

import shlex
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reprise.actors.deciders.gate import Refused
from reprise.actors.deciders.takeback import take_back
from reprise.events import harness
from reprise.events.base import Event
from reprise.events.errors import RepriseError, UsageError
from reprise.events.index import Row
from reprise.events.kernel import FilesSaved
from reprise.events.messages import Branch, Settle
from reprise.events.session import ALIVE, BranchStarted, SessionAbandoned, SessionRewound
from reprise.kernel_bridge.files.checkpoints import Blob, Capture, Checkpoints
from reprise.projections.files import Files, path_key
from reprise.projections.harness import Harness
from reprise.tools import sessions
from reprise.tools.client import Client
from reprise.tools.travel.moments import Moment

Changes = dict[str, tuple[Blob | None, Blob | None]]


@dataclass
class Plan:
    to: int
    sessions: dict[str, list[Event]] = field(default_factory=dict)
    amendments: list[harness.Amendment] = field(default_factory=list)
    files: dict[str, Blob | None] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)  # the preview
    conflicts: list[str] = field(default_factory=list)

    def check(self) -> None:
        if self.conflicts:
            advice = "Nothing was rewound. Settle that first, or use `reprise fork`, which leaves this folder alone"
            raise RepriseError("\n".join([*self.conflicts, advice]))


def plan(client: Client, row: Row, event: int) -> Plan:
    """Reads the log and the workspace, and stops nothing."""
    if row.imported:
        raise UsageError(f"{row.name} was imported, so it has no workspace here: use `reprise fork`")
    log, root = client.log, client.log.find(row.tree)
    family = list(Moment.of(log, event, root).family())
    moment, result = family[0][0], Plan(family[0][0].at)
    if moment.at < event:
        result.lines.append(f"event {event} is in the middle of a cell, so the rewind goes to event {moment.at}")
    notice = (
        f"The user rewound to event {moment.at}. Files and variables are as they were then, but for edits by others."
    )
    for cut, state in family:
        branch = BranchStarted(notice, sessions.config_of(log, state.id), cut.late_saves(state))
        result.sessions[state.id] = [SessionRewound(cut.at), branch]
    gone = [
        other
        for other in log.sessions("tree = ? and status != 'abandoned'", root.id)
        if other.id not in result.sessions
    ]
    result.sessions |= {other.id: [SessionAbandoned()] for other in gone}
    result.lines.append(f"conversation and variables: back to step {family[0][1].turn.steps}")
    result.lines += [f"sub-agent {other.name}: abandoned" for other in gone]
    _plan_files(client, moment, result)
    try:
        result.amendments = take_back(Harness(log.stream(harness.STREAM)), root.project, root.id, moment.at)
    except Refused as conflict:
        result.conflicts.append(str(conflict))
    for amendment in result.amendments:
        if isinstance(amendment, harness.HarnessChanged):
            result.lines += [
                f"harness: {'restore' if e.content else 'remove'} {e.kind} {e.name}" for e in amendment.edits
            ]
        elif isinstance(amendment, harness.HarnessJudged):
            result.lines.append(f"harness: withdraw change {amendment.change}")
    rights = sessions.config_of(log, root.id).rights
    reach = [
        *rights.allow_write,
        *["the network"] * rights.allow_net,
        *["anywhere (the sandbox is off)"] * (rights.sandbox == "off"),
    ]
    result.lines += [f"not undone: {note}" for note in moment.caveats(family[0][1])]
    result.lines.append(
        "not undone: spend, ignored files, and effects outside the workspace" + f" ({', '.join(reach)})" * bool(reach)
    )
    return result


def _plan_files(client: Client, moment: Moment, result: Plan) -> None:
    """Undo the tree's own changes, last first, each as a three-way merge with whatever others have done since."""
    checkpoints = Checkpoints(client.home.checkpoints)
    # While the tree is writing, only the daemon can tell its changes from others'.
    if client.card() and client.ask(Settle(moment.row.id, if_working=True), timeout_s=None):
        latest = Moment.of(client.log, None, moment.row).files()
        now = Capture(latest.tree, latest.skipped, latest.head, latest.refs)
    else:
        now = checkpoints.capture(Path(moment.row.workspace), [client.home.folder])
    then = moment.files()
    if not then.tree or not all(map(checkpoints.has, {tree for step in _runs(then.later) for tree in step[:2]})):
        raise RepriseError(
            f"the files of that moment are not stored: {then.error or 'they were dropped for the size cap'}"
        )
    present = {path: blob for path, (_, blob) in checkpoints.changes("", now.tree).items()}
    wanted, clashes = dict(present), set()
    unseen = {*then.skipped, *now.skipped, *(path for saved in then.later for path in saved.skipped or ())}
    for base, tree, foreign in reversed(list(_runs(then.later))):
        for path, (before, after) in checkpoints.changes(base, tree).items():
            if path_key(path) in foreign or path_key(path) in unseen or (current := wanted.get(path)) == before:
                continue
            if current == after:
                wanted[path] = before
            elif current and before and after and (merged := checkpoints.merge(after, current, before)):
                wanted[path] = merged
            else:
                clashes.add(path)
    # A file that is on disk but in no checkpoint, such as one that is now ignored, could not be brought back.
    unseen |= (hidden := {p for p in wanted.keys() - present.keys() if Path(moment.row.workspace, p).is_file()})
    wanted = {path: blob for path, blob in wanted.items() if path not in hidden}
    sure = {path for saved in then.later if not saved.unsure for path in saved.foreign}
    unsure = {
        path for path in clashes if path_key(path) not in sure and any(path_key(path) in s.foreign for s in then.later)
    }
    kept = {path for saved in then.later if saved.unsure for path in saved.foreign} - sure
    result.lines += [
        f"not undone: changes to {path} that may be yours or a background process's" for path in sorted(kept)
    ]
    clashes -= unsure
    doomed = [path for path, blob in wanted.items() if blob is None and path in present]
    unseen |= (ignored := _ignored_then(checkpoints, present, wanted, doomed))
    wanted |= {path: present.get(path) for path in unsure | ignored}
    result.conflicts += [
        f"conflict: {path} was changed by the agent, and then by someone else" for path in sorted(clashes)
    ]
    result.files = {path: blob for path, blob in sorted(wanted.items()) if blob != present.get(path)}
    result.lines += [f"file: {'restore' if blob else 'delete'} {path}" for path, blob in result.files.items()]
    result.lines += [
        f"not undone: {path}, which was not in every checkpoint" for path in sorted(unseen - then.skipped.keys())
    ]
    result.lines += _moved_refs(then, now)


def _ignored_then(
    checkpoints: Checkpoints, present: Mapping[str, Blob | None], wanted: Mapping[str, Blob | None], paths: list[str]
) -> set[str]:
    """Those of these new paths that the earlier ignore files hid. They may have been there all along."""
    rules = {path: blob for path, blob in wanted.items() if Path(path).name == ".gitignore"}
    if all(present.get(path) == blob for path, blob in rules.items()) or not any(rules.values()):
        return set()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.apply(
            Path(folder), {path: present[path] for path in paths} | {path: blob for path, blob in rules.items() if blob}
        )
        return set(paths) - checkpoints.changes("", checkpoints.capture(Path(folder)).tree).keys() - rules.keys()


def _runs(saves: list[FilesSaved]) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Neighbouring checkpoints with no edit by anyone else are one step."""
    start = None
    for saved, following in zip(saves, [*saves[1:], None], strict=False):
        start = start or saved.base
        if saved.foreign or following is None or following.foreign:
            yield start, saved.tree, saved.foreign
            start = None


def _moved_refs(then: Files, now: Capture) -> list[str]:
    commands = []
    for name in sorted(then.refs | now.refs):
        if (old := then.refs.get(name)) != now.refs.get(name):
            commands.append(shlex.join(["git", "update-ref", *([name, old] if old else ["-d", name])]))
    if then.head and then.head != now.head:
        how = ["symbolic-ref"] if then.head.startswith("refs/") else ["update-ref", "--no-deref"]
        commands.append(shlex.join(["git", *how, "HEAD", then.head]))
    return [
        f"not undone: git refs have moved. To restore them: {' && '.join([*commands, 'git reset --quiet'])}"
    ] * bool(commands)


def rewind(client: Client, row: Row, event: int) -> tuple[Plan, int]:
    """Returns what was done, and the event to rewind to in order to undo it."""
    root = client.log.find(row.tree)
    if any(other.status in (*ALIVE, "suspended") for other in client.log.sessions("tree = ?", root.id)):
        sessions.halt(client, root)
    before = int(client.ask(Settle(root.id, evict=True), timeout_s=None))
    (final := plan(client, root, event)).check()
    files = {path_key(path): blob and (blob.mode, blob.id) for path, blob in final.files.items()}
    client.ask(Branch(root.id, final.sessions, final.amendments, before, files), timeout_s=None)
    return final, before

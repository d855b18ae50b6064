"""Planning a rewind from the log and the workspace. It blocks, so the daemon runs it in a thread."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.deciders.refiner.rewind_harness import take_back
from reprise.actors.deciders.tree.rewind import harness_steps, rewind_sessions
from reprise.actors.travel.moments import Moment, timers_of
from reprise.actors.travel.undo import moved_by_others, ref_commands, undo
from reprise.events import harness
from reprise.events.base import Event
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.session import SessionAbandoned
from reprise.events.storage.log import Log
from reprise.events.text import encodable
from reprise.events.views import HarnessStep, RewindPreview, SessionRow
from reprise.kernel_bridge.files import drafts
from reprise.kernel_bridge.files.checkpoints import Capture, Checkpoints
from reprise.kernel_bridge.files.drafts import Change
from reprise.projections.files import Files, path_key
from reprise.projections.harness import Harness


@dataclass(frozen=True)
class RewindPlan:
    preview: RewindPreview
    sessions: dict[str, list[Event]]
    changes: dict[str, Change]
    private: tuple[str, ...]
    uncaptured: list[str]  # the paths among the changes whose present content is in no checkpoint
    as_of: int  # the log's last event when this was planned


def plan_rewind(home: Home, root: SessionRow, event: int, checkpointed: bool) -> RewindPlan:
    """What taking a tree back to that event would do. Nothing is stopped or changed.

    If `checkpointed`, the tree's last checkpoint shows the files as they are. Otherwise the workspace is read, and
    what differs from that checkpoint is taken for someone else's edit.
    """
    with contextlib.closing(Log.open(home.log)) as log:
        as_of = log.last_id()
        family = list(Moment.of(log, event, root).family())
        moment, state = family[0]
        checkpoints = Checkpoints(home.checkpoints)
        workspace = Path(root.workspace)
        now: Files | Capture
        if checkpointed:
            now = Moment.of(log, None, root).files()
        else:
            now = checkpoints.capture(workspace, [home.folder])
        then = moment.files()
        files = undo(checkpoints, workspace, then, min(each.now for _, each in family), now)
        others_refs = moved_by_others(Moment(log, root, 0).files(), now)

        rows = {row.id: row for row in log.sessions(tree=root.id, abandoned=False)}
        cuts = [each_moment.cut(each_state) for each_moment, each_state in family]
        ids = [*(cut.state.id for cut in cuts), *rows]
        sessions = rewind_sessions(cuts, {id: log.config(id) for id in ids})
        steps, conflict = _harness_steps(log, root, moment.at)
        timers_then = [id for cut in cuts for id in cut.state.timers.all]
        preview = RewindPreview(
            event,
            moment.at,
            state.turn.steps,
            log.config(root.id).rights,
            moment.gaps(state),
            abandoned=tuple(row.name for row in rows.values() if sessions[row.id] == [SessionAbandoned()]),
            dropped_timers=tuple(id for id in _timers(log, rows) if id not in timers_then),
            paused_timers=tuple(timers_then),
            files={path_key(path): "restore" if change.after else "delete" for path, change in files.changes.items()},
            kept={path_key(path): why for path, why in sorted(files.kept.items())},
            ref_commands=tuple(map(encodable, ref_commands(then, now, others_refs))),
            harness=steps,
            file_conflicts=tuple(map(path_key, files.conflicts)),
            harness_conflict=conflict,
            obstacle=_obstacle(checkpoints, workspace, files.changes),
        )
        return RewindPlan(preview, sessions, files.changes, then.private, files.uncaptured, as_of)


def _obstacle(checkpoints: Checkpoints, workspace: Path, changes: dict[str, Change]) -> str:
    try:
        drafts.check(checkpoints, workspace, changes)
    except RepriseError as refusal:
        return encodable(str(refusal))
    return ""


def _timers(log: Log, sessions: Iterable[str]) -> Iterator[int]:
    """The ids of the schedules and heartbeats that these sessions have now."""
    for session in sessions:
        yield from timers_of(log, session)


def _harness_steps(log: Log, root: SessionRow, at: int) -> tuple[tuple[HarnessStep, ...], str]:
    """What the rewind would do to H, or else why it cannot."""
    try:
        amendments = take_back(Harness(log.stream(harness.STREAM)), root.project, root.id, at)
    except Refused as conflict:
        return (), str(conflict)
    return harness_steps(amendments), ""

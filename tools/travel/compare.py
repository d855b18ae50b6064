"""Two moments side by side, and one on its own."""

import difflib
import re
from collections.abc import Sequence
from typing import Any

from reprise.actors.travel.moments import Moment
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.events.views import SessionRow
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.projections import briefing, history
from reprise.projections.harness import Step
from reprise.tools.client.connection import Client


def _moment(log: Log, name: str) -> Moment:
    """A number is an event, unless it is a session's name, or is past the log's end and starts a session's id."""
    if re.fullmatch("#?[0-9]{1,11}", name) and not log.sessions(name=name):
        event = int(name.removeprefix("#"))
        if event <= log.last_id() or not log.sessions(id_prefix=name):
            return Moment.of(log, event)
    return Moment.of(log, None, log.find(name))


def _entries(moment: Moment) -> list[history.Entry]:
    records = lineage(moment.log, moment.row.id, upto=moment.at, types=history.TYPES)
    return list(filter(None, map(history.entry, records)))


def _conversation(a: Moment, b: Moment) -> str:
    left, right = ([(entry.kind, entry.text) for entry in _entries(moment)] for moment in (a, b))
    shared = shared_length(left, right)
    ours, theirs = (
        [f"{kind}: {line}" for kind, text in side[shared:] for line in text.splitlines()] for side in (left, right)
    )
    diff = difflib.unified_diff(ours, theirs, f"{a.row.name} at {a.event}", f"{b.row.name} at {b.event}", lineterm="")
    return "\n".join([f"(the first {shared} entries are the same)", *diff]) if ours != theirs else ""


def shared_length(a: Sequence[object], b: Sequence[object]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def differences(client: Client, first: str, second: str) -> dict[str, str]:
    """Of two sessions or events, by heading. Each is "" where the two agree."""
    a, b, checkpoints = _moment(client.log, first), _moment(client.log, second), Checkpoints(client.home.checkpoints)
    old, new = (moment.variables(moment.state())[0] for moment in (a, b))
    variables = [
        f"{'+' if name not in old else '-' if name not in new else '~'} {name}"
        for name in sorted(old | new)
        if name not in old or name not in new or old[name].digest != new[name].digest
    ]
    before, after = a.harness(), b.harness()
    steps = (Step(key, "project", before.get(key), after.get(key)) for key in sorted(before | after))
    trees = a.files().checkpoint, b.files().checkpoint
    stored = all(trees) and all(map(checkpoints.has, trees))
    return {
        "conversation": _conversation(a, b),
        "files": checkpoints.patch(*trees).rstrip() if stored else "(a checkpoint is not stored)",
        "variables": "\n".join(variables),
        "harness": briefing.diff(steps),
    }


def summary(log: Log, event: int, row: SessionRow) -> dict[str, Any]:
    moment = Moment.of(log, event, row)
    state, entries = moment.state(), _entries(moment)
    variables, lost = moment.variables(state)
    return {
        "event": moment.event,
        "session": state.id,
        "name": state.setup.name,
        "status": state.turn.status,
        "model": state.config.model,
        "steps": state.turn.steps,
        "context_tokens": state.conversation.tokens(bytes_per_token=3),
        "running_cell": state.kernel.cell,
        "variables": sorted(variables),
        "unsaved_variables": lost,
        "children": {name: "working" if name in state.family.working else "idle" for name in state.family.children},
        "files": moment.files().checkpoint,
        "harness": [" ".join(key) for key in sorted(moment.harness())],
        "latest": [{"id": entry.id, "kind": entry.kind, "text": entry.text} for entry in entries[-4:]],
    }

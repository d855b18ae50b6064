"""Two moments side by side, and one on its own."""

import difflib
from typing import Any

from reprise.events.lineage import lineage
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.projections import briefing, history
from reprise.projections.harness import Step
from reprise.tools.travel.moments import Moment


def _conversation(moment: Moment) -> list[history.Entry]:
    return list(
        filter(None, map(history.entry, lineage(moment.log, moment.row.id, upto=moment.at, types=history.TYPES)))
    )


def differences(a: Moment, b: Moment, checkpoints: Checkpoints) -> dict[str, str]:
    """By heading. Each is "" where the two agree."""
    left, right = ([(entry.kind, entry.text) for entry in _conversation(moment)] for moment in (a, b))
    shared = next((n for n, (x, y) in enumerate(zip(left, right, strict=False)) if x != y), min(len(left), len(right)))
    ours, theirs = (
        [f"{kind}: {line}" for kind, text in side[shared:] for line in text.splitlines()] for side in (left, right)
    )
    talk = list(
        difflib.unified_diff(ours, theirs, f"{a.row.name} at {a.event}", f"{b.row.name} at {b.event}", lineterm="")
    )
    old, new = (moment.variables(moment.state())[0] for moment in (a, b))
    variables = [
        f"{'+' if name not in old else '-' if name not in new else '~'} {name}"
        for name in sorted(old | new)
        if name not in old or name not in new or old[name].digest != new[name].digest
    ]
    before, after = a.harness(), b.harness()
    trees = a.files().tree, b.files().tree
    return {
        "conversation": "\n".join([f"(the first {shared} entries are the same)", *talk] if talk else []),
        "files": checkpoints.patch(*trees).rstrip()
        if all(trees) and all(map(checkpoints.has, trees))
        else "(a checkpoint is not stored)",
        "variables": "\n".join(variables),
        "harness": briefing.diff(
            Step(key, "project", before.get(key), after.get(key)) for key in sorted(before | after)
        ),
    }


def summary(moment: Moment) -> dict[str, Any]:
    state, entries = moment.state(), _conversation(moment)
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
        "files": moment.files().tree,
        "harness": [" ".join(key) for key in sorted(moment.harness())],
        "latest": [{"id": entry.id, "kind": entry.kind, "text": entry.text} for entry in entries[-4:]],
    }

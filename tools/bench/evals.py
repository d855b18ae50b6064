"""What the eval runner adds to an attempt."""

import json
from statistics import fmean

from reprise.tools.bench.policies import one_cell
from reprise.tools.bench.rig import Figures, Rig

TASK = {"id": "a", "prompt": "go", "files": "files", "expect": "done", "check": "test -f README"}


def evals(rig: Rig, few: int = 10, many: int = 110) -> Figures:
    """Time a run of few attempts and one of many. The difference leaves out the start, which is paid once."""
    rig.server.play(one_cell)
    files = rig.workspace / "files"
    files.mkdir()
    (files / "README").write_text("A workspace.")
    (rig.workspace / "tasks.jsonl").write_text(json.dumps(TASK))
    few_s = _eval_s(rig, few)
    many_s = _eval_s(rig, many)
    each_s = (many_s - few_s) / (many - few)
    rows = (rig.workspace / str(many) / "results.jsonl").read_text().splitlines()
    agent_s = fmean(json.loads(row)["seconds"] for row in rows)
    model_s = 2 * rig.server.delay_s
    yield "Eval, starting and ending", few_s - few * each_s, "s"
    yield "Eval, a one-cell attempt less the model's time", each_s - model_s, "s"
    yield "Eval, what the runner adds to an attempt", each_s - agent_s, "s"


def _eval_s(rig: Rig, attempts: int) -> float:
    return rig.timed("eval", "tasks.jsonl", "--out", attempts, "--repeats", attempts, "--jobs", 1)

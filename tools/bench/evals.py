"""What the eval runner adds to an attempt."""

import json
from statistics import fmean

from reprise.tools.bench.overhead import Figures, one_cell
from reprise.tools.bench.rig import Rig

FEW, MANY = 10, 110


def evals(rig: Rig) -> Figures:
    """The difference between two runs leaves out the start, which is paid once."""
    rig.server.play(one_cell)
    (rig.workspace / "files").mkdir()
    (rig.workspace / "files" / "README").write_text("A workspace.")
    task = {"id": "a", "prompt": "go", "files": "files", "expect": "done", "check": "test -f README"}
    (rig.workspace / "tasks.jsonl").write_text(json.dumps(task))
    few_s, many_s = (rig.timed("eval", "tasks.jsonl", "--out", n, "--repeats", n, "--jobs", 1) for n in (FEW, MANY))
    each_s = (many_s - few_s) / (MANY - FEW)
    rows = (rig.workspace / str(MANY) / "results.jsonl").read_text().splitlines()
    yield "Eval, starting and ending", few_s - FEW * each_s, "s"
    yield "Eval, a one-cell attempt less the model's time", each_s - 2 * rig.server.delay_s, "s"
    yield "Eval, what the runner adds to an attempt", each_s - fmean(json.loads(row)["seconds"] for row in rows), "s"

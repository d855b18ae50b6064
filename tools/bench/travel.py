"""Time travel on large homes, long runs and large workspaces. Each suite yields (name, value, unit)."""

import contextlib
import itertools
import json
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from reprise.events import harness
from reprise.events.home import Home
from reprise.events.record import Record
from reprise.events.session import SessionCreated
from reprise.events.storage.writer import Writer
from reprise.tools.bench.overhead import Figures, counting, gaps_ms
from reprise.tools.bench.rig import Rig
from reprise.tools.bench.server import Code, Visit

REPEATS = 5
ENTRIES = 2000  # of H, each changed several times


def _home(rig: Rig) -> Home:
    return Home(Path(rig.env["REPRISE_HOME"]))


def large_home(rig: Rig, events: int = 1_000_000, changes: int = 10_000) -> list[int]:
    """Fill the rig's log, and return the ids of its changes to H.

    The sessions are copies of one real run. The ids inside their events are not moved, so they list but do not replay.
    """
    rig.server.play(counting(100), delay_s=0)
    rig.call("run", "go")
    rig.stop()
    writer, made = Writer(_home(rig).log), list[int]()
    with contextlib.closing(writer.log) as log:
        (row,) = log.sessions()
        run, id, versions = list(log.stream(row.id)), log.last_id(), dict[str, int]()
        while id < events or len(made) < changes:
            tree, shift, batch = f"{id:012x}", id + 1 - run[0].id, []
            for record in run:
                event = record.event
                event = replace(event, name=f"copy-{id}", tree=tree) if isinstance(event, SessionCreated) else event
                batch.append(Record(record.id + shift, tree, record.time, record.cause and record.cause + shift, event))
            id = batch[-1].id
            while len(made) < changes * min(1, id / events):
                name, id = f"fact-{len(made) % ENTRIES}", id + 1
                edit = harness.Edit("memory", name, f"Learned at event {id}. " * 8, base=versions.get(name, 0))
                change = harness.HarnessChanged(row.project, f"update {name}", (edit,))
                batch.append(Record(id, harness.STREAM, run[-1].time, None, change))
                versions[name] = id
                made.append(id)
            writer.append(batch)
    return made


def history(rig: Rig) -> Figures:
    changes = large_home(rig)
    points = changes[len(changes) // 2 :: 500][:REPEATS]
    yield "`harness show --at`, 1M events", median(rig.timed("harness", "show", "--at", at) for at in points), "s"
    cold = []
    for at in points:
        rig.stop()
        cold.append(rig.timed("harness", "rollback", at))
    yield "`harness rollback`, nothing running", median(cold), "s"
    yield "`harness rollback`, daemon warm", median(rig.timed("harness", "rollback", at) for at in points), "s"


def _cells(total: int, code: Callable[[int], str]) -> Callable[[Visit], str]:
    """Unlike `counting`, it keeps its own count, which a compaction does not reset."""
    steps = itertools.count(1)

    def policy(visit: Visit) -> str:
        if visit.purpose != "turn":
            return counting(0)(visit)
        return Code(code(step)) if (step := next(steps)) <= total else "done"

    return policy


def _fill(count: int) -> str:
    return (
        f"import os\nfor i in range({count}):\n    os.makedirs(f'src/{{i // 50}}', exist_ok=True)\n"
        "    with open(f'src/{i // 50}/{i}.py', 'w') as file: file.write(f'value = {i}\\n' * 100)\ndel file"
    )


def long_run(rig: Rig) -> Figures:
    # The files exist only around the fork: with a model that takes no time, every step would wait for their scan.
    special = {4990: _fill(5000), 5010: "import shutil; shutil.rmtree('src')"}
    rig.server.play(_cells(10_000, lambda step: special.get(step, f"n = {step}; print(n)")), delay_s=0)
    rig.call("run", "go", "--name", "long")
    yield "`replay` of 10,000 steps", median(rig.timed("replay", "long") for _ in range(REPEATS)), "s"
    events = map(json.loads, rig.call("log", "long", "--json").splitlines())
    at = [event["id"] for event in events if event["type"] == "cell_finished"][4999]
    forks = [rig.timed("fork", "long", "--at", at, "--into", rig.folder / f"fork{n}") for n in range(REPEATS)]
    assert len(list((rig.folder / "fork0").rglob("*.py"))) == 5000
    yield "`fork` at step 5,000, with 5,000 files", median(forks), "s"


def large_array(rig: Rig) -> Figures:
    make = "import array, os; data = array.array('d', os.urandom(500_000_000))"
    rig.server.play(_cells(5, lambda step: make if step == 1 else f"n = {step}"), delay_s=3)
    rig.call("run", "go")
    rig.stop()
    stored = sum(file.stat().st_size for file in _home(rig).folder.glob("trees/*/store/*"))
    yield "Stored for a 500 MB array, after 5 steps", stored / 1e6, "MB"


def checkpoints(rig: Rig) -> Figures:
    def step_ms() -> float:
        rig.server.play(_cells(25, lambda step: f"print(open('note', 'w').write('{time.time()}'))"), delay_s=1)
        rig.call("run", "go")
        return median(gaps_ms(rig)[4:])

    yield "Step after a 1 s reply, 1 file", (empty := step_ms()), "ms"
    rig.server.play(_cells(1, lambda step: _fill(50_000)))
    rig.call("run", "go")
    yield "Step after a 1 s reply, 50,000 files", (full := step_ms()), "ms"
    yield "Added by checkpoints of those files", full - empty, "ms"


SUITES = history, long_run, large_array, checkpoints

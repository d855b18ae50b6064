"""Every command, kernel function and Python call: on a new home, on a large one, and in a large workspace."""

import json
import subprocess
import sys
from collections.abc import Iterator

import click

from reprise.tools.bench.large_home import CHANGES, EVENTS, large_home
from reprise.tools.bench.policies import ACCEPTED, NOTHING_LEARNED, one_cell
from reprise.tools.bench.rig import Figures, Rig, open_rig
from reprise.tools.bench.server import Code, SeenRequest

REPEATS = 3
FEW_FILES = 10
SLOWER_S = 0.1
# These can be repeated, and the quickest time counts. {at} and {request} are events of the session `s`.
READS = (
    "--help",
    "status",
    "ls",
    "settings",
    "log s",
    "show {at}",
    "show {request} --request",
    "replay s",
    "diff {request} {at}",
    "schedule list",
    "harness show",
    "harness show memory m",
    "harness history",
    "harness blame memory m",
    "harness diff {at}",
    "export s -o ../s.jsonl",
    "export s -o ../s.html",
    "export s -o ../s.bundle",
    "wait s",
    "run go",
    "run go --resume s",
)
# Each of these runs once, in this order.
WRITES = (
    "send s go",
    "goal s go",
    "goal s --drop",
    "stop s",
    "schedule add s 2099-01-01 go",
    "compact s",
    "refine s",
    "harness add memory n text",
    "harness edit memory n more",
    "harness rm memory n",
    "harness rollback {at}",
    "harness export ../h",
    "harness import ../h",
    "fork s --at {at} --into ../fork --name f",
    "rewind s --to {at} --yes",
    "rename kernel k",
    "rm f --yes",
    "rm s --yes",
    "import ../s.bundle",
    "gc",
    "doctor",
    "shutdown",
    "run go --name cold",
)
KERNEL = (
    "len(history)",
    "history.get(history[0].id)",
    "history.search('x')",
    "history.search('KeyError', everywhere=True)",
    "history.search('^[xy]', everywhere=True)",
    "await rlm('go', name='c')",
    "await asyncio.gather(*map(rlm, ['go'] * 32))",
    "rlm.children()",
    "await llm('go')",
    "agents.list()",
    "agents.peek('c')",
    "agents.send('c', 'go')",
    "harness.memory.create('k', 'text')",
    "harness.memory.get('k')",
    "harness.memory.update('k', 'more')",
    "harness.memory.list()",
    "harness.search('learned')",
    "harness.memory.delete('k')",
    "dir(skills)",
    "goal.get()",
    "heartbeat.cancel(heartbeat.create('go'))",
    "heartbeat.list()",
    "await background('true')",
    "edit('0/0.py', 'value', 'other')",
)
PYTHON = (
    "reprise.sessions()",
    "(s := reprise.Session('s'))",
    "s.info()",
    "list(s.events())",
    "s.wait()",
    "reprise.replay(s)",
    "(h := reprise.Harness())",
    "h.entries()",
    "h.get('memory', 'm')",
    "h.history()",
    "h.add('memory', 'p', 'text')",
    "h.update('memory', 'p', None)",
    "reprise.run('go')",
    "reprise.start('go').wait()",
)

Times = Iterator[tuple[str, float]]  # what was run, and its seconds


def wide(
    rig: Rig,
    events: int = EVENTS,
    changes: int = CHANGES,
    files: int = 50_000,
    repeats: int = REPEATS,
) -> Figures:
    """Print a table of all the times. The figures are how many of them grow with the home or the workspace."""
    new = dict(_measure(rig, FEW_FILES, repeats))
    rig.stop()
    grown = {}
    with open_rig() as old:
        large_home(old, events, changes)
        grown[f"{events / 1e6:g}M events"] = dict(_measure(old, FEW_FILES, repeats))
    with open_rig() as crowded:
        grown[f"{files / 1000:g}k files"] = dict(_measure(crowded, files, repeats))
    _print_table({"new": new, **grown})
    for place, times in grown.items():
        slower = [name for name in new if times[name] > new[name] + SLOWER_S]
        yield f"Items that take {SLOWER_S} s longer with {place}", len(slower), ""


def _print_table(columns: dict[str, dict[str, float]]) -> None:
    heads = "".join(f"{place:>10}" for place in columns)
    click.echo(f"{'ms':<50}{heads}")
    for name in columns["new"]:
        cells = "".join(f"{times[name] * 1000:>10.1f}" for times in columns.values())
        click.echo(f"{name:<50}{cells}")


def _measure(rig: Rig, files: int, repeats: int) -> Times:
    _fill_workspace(rig, files)
    rig.server.play(_policy, delay_s=0)
    yield "run go, the first here", rig.timed("run", "go", "--name", "s")
    rig.call("harness", "add", "memory", "m", "text")
    rig.call("run", "go", "--resume", "s")
    at = rig.events("s", "turn_ended")[-1]["id"]
    request = rig.events("s", "model_requested")[0]["id"]

    def timed(line: str) -> float:
        return rig.timed(*line.format(at=at, request=request).split())

    for line in READS:
        yield line, min(timed(line) for _ in range(repeats))
    yield from _python_calls(rig)
    yield from _kernel_functions(rig)
    rig.server.play(_policy, delay_s=0)
    for line in WRITES:
        yield line, timed(line)


def _fill_workspace(rig: Rig, files: int) -> None:
    for number in range(files):
        folder = rig.workspace / str(number // 50)
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number}\n")


def _policy(request: SeenRequest) -> str:
    if request.purpose == "review":
        return ACCEPTED
    if request.purpose == "turn":
        return one_cell(request)
    return NOTHING_LEARNED


def _python_calls(rig: Rig) -> Times:
    script = "import json, time, reprise\nreprise.run\n"
    script += "".join(_with_timing(code) for code in PYTHON)
    command = [sys.executable, "-c", script]
    output = subprocess.check_output(command, cwd=rig.workspace, env=rig.env, text=True)
    return _times_in(output)


def _kernel_functions(rig: Rig) -> Times:
    cells = ["import asyncio, json, time"]
    cells += [_with_timing(code) for code in KERNEL]

    def policy(request: SeenRequest) -> str:
        if request.purpose != "turn":
            return _policy(request)
        if cells and b"time-the-kernel" in request.body:
            return Code(cells.pop(0))
        return "done"

    rig.server.play(policy, delay_s=0)
    rig.call("run", "time-the-kernel", "--name", "kernel")
    finished = rig.events("kernel", "cell_finished")
    outputs = [event["data"].get("output", "") for event in finished]
    times = list(_times_in("\n".join(outputs)))
    assert len(times) == len(KERNEL), outputs
    yield from times


def _with_timing(code: str) -> str:
    """Returns code that runs this, and prints a line for `_times_in`."""
    report = f"print('\\n' + json.dumps([{code!r}, time.monotonic() - began]))"
    return f"began = time.monotonic()\n{code}\n{report}\n"


def _times_in(output: str) -> Times:
    for line in output.splitlines():
        if line.startswith('["'):
            code, seconds = json.loads(line)
            yield code, seconds

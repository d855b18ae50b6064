"""Every command, kernel function and Python call: on a new home, on a large one, and in a large workspace."""

import json
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import click

from reprise.tools.bench.overhead import Figures, counting, one_cell
from reprise.tools.bench.rig import Rig, open_rig
from reprise.tools.bench.server import Code, Visit
from reprise.tools.bench.travel import large_home

REPEATS = 3
PLACES = ("new", "1M events", "50k files")
# These can be repeated, and the quickest time counts. {at} is an event of the session `s`.
READS = """--help; status; ls; settings; log s; show {at}; show {request} --request; replay s; diff {request} {at}
schedule list; harness show; harness show memory m; harness history; harness blame memory m; harness diff {at}
export s -o ../s.jsonl; export s -o ../s.html; export s -o ../s.bundle; wait s; run go; run go --resume s"""
WRITES = """send s go; goal s go; goal s --drop; stop s; schedule add s 2099-01-01 go; compact s; refine s
harness add memory n text; harness edit memory n more; harness rm memory n; harness rollback {at}
harness export ../h; harness import ../h; fork s --at {at} --into ../fork --name f; rewind s --to {at} --yes
rename kernel k; rm f --yes; rm s --yes; import ../s.bundle; gc; doctor; shutdown; run go --name cold"""
KERNEL = """len(history); history.get(history[0].id); history.search('x'); history.search('KeyError', everywhere=True)
history.search('^[xy]', everywhere=True)
await rlm('go', name='c'); await asyncio.gather(*map(rlm, ['go'] * 32)); rlm.children(); await llm('go')
agents.list(); agents.peek('c'); agents.send('c', 'go'); harness.memory.create('k', 'text'); harness.memory.get('k')
harness.memory.update('k', 'more'); harness.memory.list(); harness.search('learned'); harness.memory.delete('k')
dir(skills); goal.get(); heartbeat.cancel(heartbeat.create('go')); heartbeat.list(); await background('true')
edit('0/0.py', 'value', 'other')"""
PYTHON = """reprise.sessions(); (s := reprise.Session('s')); s.info(); list(s.events()); s.wait(); reprise.replay(s)
(h := reprise.Harness()); h.entries(); h.get('memory', 'm'); h.history(); h.add('memory', 'p', 'text')
h.update('memory', 'p', None); reprise.run('go'); reprise.start('go').wait()"""
Times = Iterator[tuple[str, float]]


def _items(text: str) -> list[str]:
    return text.replace("\n", "; ").split("; ")


def _timing(code: str) -> str:
    return f"began = time.monotonic()\n{code}\nprint('\\n' + json.dumps([{code!r}, time.monotonic() - began]))\n"


def _times(output: str) -> Times:
    return (tuple(json.loads(line)) for line in output.splitlines() if line.startswith('["'))


def _policy(visit: Visit) -> str:
    if visit.purpose == "review":
        return '{"verdict": "accept", "reason": "fine"}'
    return one_cell(visit) if visit.purpose == "turn" else counting(0)(visit)


def _events(rig: Rig, session: str, type: str) -> list[dict[str, Any]]:
    return [e for e in map(json.loads, rig.call("log", session, "--json").splitlines()) if e["type"] == type]


def _kernel(rig: Rig) -> Times:
    cells = ["import asyncio, json, time", *map(_timing, _items(KERNEL))]

    def policy(visit: Visit) -> str:
        mine = visit.purpose == "turn" and b"time-the-kernel" in visit.body and cells
        return Code(cells.pop(0)) if mine else "done" if visit.purpose == "turn" else _policy(visit)

    rig.server.play(policy, delay_s=0)
    rig.call("run", "time-the-kernel", "--name", "kernel")
    outputs = [event["data"].get("output", "") for event in _events(rig, "kernel", "cell_finished")]
    times = list(_times("\n".join(outputs)))
    assert len(times) == len(_items(KERNEL)), outputs
    yield from times


def _measure(rig: Rig, files: int) -> Times:
    for n in range(files):
        (folder := rig.workspace / str(n // 50)).mkdir(exist_ok=True)
        (folder / f"{n}.py").write_text(f"value = {n}\n")
    rig.server.play(_policy, delay_s=0)
    yield "run go, the first here", rig.timed("run", "go", "--name", "s")
    rig.call("harness", "add", "memory", "m", "text")
    rig.call("run", "go", "--resume", "s")
    ids = {"at": _events(rig, "s", "turn_ended")[-1]["id"], "request": _events(rig, "s", "model_requested")[0]["id"]}
    for line in _items(READS):
        yield line, min(rig.timed(*line.format(**ids).split()) for _ in range(REPEATS))
    script = "import json, time, reprise\nreprise.run\n" + "".join(map(_timing, _items(PYTHON)))
    yield from _times(
        subprocess.check_output([sys.executable, "-c", script], cwd=rig.workspace, env=rig.env, text=True)
    )
    yield from _kernel(rig)
    rig.server.play(_policy, delay_s=0)
    for line in _items(WRITES):
        yield line, rig.timed(*line.format(**ids).split())


def wide(rig: Rig) -> Figures:
    columns = [dict(_measure(rig, 10))]
    rig.stop()
    with open_rig() as large:
        large_home(large)
        columns.append(dict(_measure(large, 10)))
    with open_rig() as crowded:
        columns.append(dict(_measure(crowded, 50_000)))
    click.echo(f"{'ms':<50}" + "".join(f"{place:>10}" for place in PLACES))
    for name in columns[0]:
        click.echo(f"{name:<50}" + "".join(f"{column[name] * 1000:>10.1f}" for column in columns))
    for place, column in zip(PLACES[1:], columns[1:], strict=True):
        yield f"Items that take 0.1 s longer with {place}", sum(column[n] > s + 0.1 for n, s in columns[0].items()), ""

"""One session for a long time: what grows?"""

import itertools
import time

import psutil

from reprise.actors.session import NAP_S
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.tools.bench.overhead import Figures
from reprise.tools.bench.rig import Rig
from reprise.tools.bench.server import Code, Visit
from reprise.tools.client.connection import Client

STEPS, SAMPLES = 20_000, 4
SETTLE_S = NAP_S + 1  # a child that has answered keeps its mailboxes for one nap, so the count would follow the pace
NOW_AND_THEN = {
    20: "await llm('a word')",
    40: "await background('true')",
    60: "await rlm('CHILD')",
    80: "open('notes', 'w').write(str(n))",
}


def soak(rig: Rig, steps: int = STEPS, settle_s: float = SETTLE_S) -> Figures:
    numbers, client = itertools.count(1), Client(Home(rig.folder / "state"))
    samples: list[tuple[int, float, float, int, int]] = []

    def policy(visit: Visit) -> str:
        if visit.purpose != "turn":
            return '{"summary": "nothing to learn", "edits": []}'
        if b"ROOT" not in visit.body or (step := next(numbers)) > steps:
            return "done"
        if step % (steps // SAMPLES) == 0:
            time.sleep(settle_s)
            daemon = psutil.Process(client.connect(start=False).pid)
            own_mb, processes = daemon.memory_info().rss / 2**20, rig.processes()
            samples.append((step, own_mb, rig.memory_mb(), daemon.num_fds(), len(processes)))
        return Code(f"n = {step}; print(n, 'x' * 200)\n{NOW_AND_THEN.get(step % 100, '')}")

    rig.server.play(policy, delay_s=0, counting=True)
    started = time.monotonic()
    rig.call("run", "ROOT", "--context-window", 10_000, "--max-cost", 100_000)
    yield f"Soak of {steps:,} steps", time.monotonic() - started - SAMPLES * settle_s, "s"
    yield "Compactions", sum(visit.purpose == "compact" for visit in rig.server.visits), ""
    for step, own_mb, all_mb, files, processes in samples:
        yield f"At {step:,}: the daemon's memory", own_mb, "MB"
        yield f"At {step:,}: memory of all {processes} processes", all_mb, "MB"
        yield f"At {step:,}: the daemon's open files", files, ""
    yield "Processes left after `shutdown`", len(left := rig.left_by_shutdown()), ""
    (_, half_mb, _, half_files, _), (_, last_mb, _, last_files, _) = samples[SAMPLES // 2 - 1], samples[-1]
    if left or last_mb > half_mb * 1.1 or last_files > half_files + 10:
        raise RepriseError("the daemon grew in the second half of the soak, or left a process behind")

"""One session for a long time: what grows?"""

import itertools
import time
from typing import NamedTuple

import psutil

from reprise.actors.session import NAP_S
from reprise.events.errors import RepriseError
from reprise.tools.bench.policies import NOTHING_LEARNED
from reprise.tools.bench.rig import Figures, Rig
from reprise.tools.bench.server import Code, SeenRequest
from reprise.tools.client.connection import Client

STEPS = 20_000
SAMPLES = 4
# A child that has answered keeps its mailboxes for one nap, so without a pause the count would follow the pace.
SETTLE_S = NAP_S + 1
NOW_AND_THEN = {  # by the step's place in each hundred
    20: "await llm('a word')",
    40: "await background('true')",
    60: "await rlm('CHILD')",
    80: "open('notes', 'w').write(str(n))",
}


class SoakSample(NamedTuple):
    step: int
    daemon_mb: float
    processes: int
    all_mb: float
    open_files: int


def _sample(rig: Rig, client: Client, step: int) -> SoakSample:
    daemon = psutil.Process(client.connect(start=False).pid)
    return SoakSample(
        step=step,
        daemon_mb=daemon.memory_info().rss / 2**20,
        processes=len(rig.processes()),
        all_mb=rig.memory_mb(),
        open_files=daemon.num_fds(),
    )


def _grew(earlier: SoakSample, later: SoakSample) -> bool:
    return later.daemon_mb > earlier.daemon_mb * 1.1 or later.open_files > earlier.open_files + 10


def soak(rig: Rig, steps: int = STEPS, settle_s: float = SETTLE_S) -> Figures:
    numbers = itertools.count(1)
    client = Client(rig.home)
    samples: list[SoakSample] = []

    def policy(request: SeenRequest) -> str:
        if request.purpose != "turn":
            return NOTHING_LEARNED
        if b"ROOT" not in request.body:
            return "done"
        step = next(numbers)
        if step > steps:
            return "done"
        if step % (steps // SAMPLES) == 0:
            time.sleep(settle_s)
            samples.append(_sample(rig, client, step))
        more = NOW_AND_THEN.get(step % 100, "")
        return Code(f"n = {step}; print(n, 'x' * 200)\n{more}")

    rig.server.play(policy, delay_s=0, counting=True)
    whole_s = rig.timed("run", "ROOT", "--context-window", 10_000, "--max-cost", 100_000)
    yield f"Soak of {steps:,} steps", whole_s - SAMPLES * settle_s, "s"
    purposes = [request.purpose for request in rig.server.requests]
    yield "Compactions", purposes.count("compact"), ""
    for sample in samples:
        at = f"At {sample.step:,}"
        yield f"{at}: the daemon's memory", sample.daemon_mb, "MB"
        yield f"{at}: memory of all {sample.processes} processes", sample.all_mb, "MB"
        yield f"{at}: the daemon's open files", sample.open_files, ""
    left = rig.left_by_shutdown()
    yield "Processes left after `shutdown`", len(left), ""
    halfway = samples[SAMPLES // 2 - 1]
    if left or _grew(halfway, samples[-1]):
        raise RepriseError("the daemon grew in the second half of the soak, or left a process behind")

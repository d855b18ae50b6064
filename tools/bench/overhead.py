"""The headline measures: a run, a step, and many children at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from reprise.tools.bench.policies import counting, one_cell
from reprise.tools.bench.rig import Figures, Rig
from reprise.tools.bench.server import Code, SeenRequest

REPEATS = 7


def _overhead_s(rig: Rig) -> float:
    """Returns the time of a one-cell run, less the model's."""
    rig.server.play(one_cell)
    whole_s = rig.run("go")
    model_s = len(rig.server.requests) * rig.server.delay_s
    return whole_s - model_s


def runs(rig: Rig, repeats: int = REPEATS) -> Figures:
    _overhead_s(rig)  # whatever a first run sets up is not counted
    cold = []
    for _ in range(repeats):
        rig.stop()
        cold.append(_overhead_s(rig))
    yield "One-cell run, nothing running", median(cold), "s"
    warm = [_overhead_s(rig) for _ in range(repeats)]
    yield "One-cell run, daemon warm", median(warm), "s"
    yield "First request", rig.server.requests[0].size / 1000, "KB"
    rig.stop()
    rig.server.play(one_cell)
    with rig.session("go"):
        rig.until(lambda: len(rig.server.requests) >= 2)
        time.sleep(3)
        yield "Memory, one idle session", rig.memory_mb(), "MB"


def steps(rig: Rig, late_step: int = 1000) -> Figures:
    rig.server.play(counting(late_step + 50))
    rig.run("go")
    times_ms = rig.step_times_ms()
    yield "Step, first 100", median(times_ms[:100]), "ms"
    yield f"Step, at {late_step:,}", median(times_ms[late_step - 50 :]), "ms"


def _fan_out_s(rig: Rig, count: int) -> float:
    """Returns the time from the reply that starts that many children to the last of their answers."""
    answers: list[SeenRequest] = []

    def policy(request: SeenRequest) -> str:
        if b"ROOT-TASK" in request.body:
            if request.step:
                return "done"
            return Code(rig.fan_out(count))
        if request.step and request.purpose == "turn":
            answers.append(request)
        return one_cell(request)

    def all_answered() -> bool:
        return len(answers) >= count and all(request.answered for request in answers)

    rig.server.play(policy)
    with rig.session("ROOT-TASK"):
        rig.until(all_answered)
    began = rig.server.requests[0].answered
    ended = max(request.answered for request in answers[:count])
    return ended - began


def children(rig: Rig, count: int = 32, repeats: int = 3) -> Figures:
    times = []
    for _ in range(repeats):
        rig.stop()
        _overhead_s(rig)
        times.append(_fan_out_s(rig, count))
    yield f"{count} children, spawn to last answer", median(times), "s"
    rig.stop()
    with rig.sampling_memory() as samples:
        _fan_out_s(rig, count)
    yield "Peak memory in that", max(samples), "MB"


def crowd(rig: Rig, count: int = 500) -> Figures:
    _overhead_s(rig)
    listings: list[float] = []
    with rig.sampling_memory() as samples, ThreadPoolExecutor() as pool:
        running = pool.submit(_fan_out_s, rig, count)
        while not running.done():
            listings.append(rig.timed("ls"))
            time.sleep(0.3)
    yield f"{count} children, while being measured", running.result(), "s"
    yield f"Peak memory with {count}", max(samples), "MB"
    yield "Slowest `ls` meanwhile", max(listings), "s"

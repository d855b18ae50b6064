"""The headline measures. Each function yields (name, value, unit)."""

import itertools
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from reprise.tools.bench.rig import Rig
from reprise.tools.bench.server import Code, Visit

Figures = Iterator[tuple[str, float, str]]
REPEATS = 7


def one_cell(visit: Visit) -> str:
    return "done" if visit.step else Code("print(6 * 7)")


def _overhead_s(rig: Rig) -> float:
    rig.server.play(one_cell)
    return rig.run("go") - len(rig.server.visits) * rig.server.delay_s


def runs(rig: Rig) -> Figures:
    cold = []
    _overhead_s(rig)  # whatever a first run sets up is not counted
    for _ in range(REPEATS):
        rig.stop()
        cold.append(_overhead_s(rig))
    yield "One-cell run, nothing running", median(cold), "s"
    yield "One-cell run, daemon warm", median(_overhead_s(rig) for _ in range(REPEATS)), "s"
    yield "First request", rig.server.visits[0].size / 1000, "KB"
    rig.stop()
    rig.server.play(one_cell)
    with rig.session("go"):
        rig.until(lambda: len(rig.server.visits) >= 2)
        time.sleep(3)
        yield "Memory, one idle session", rig.memory_mb(), "MB"


def counting(total: int) -> Callable[[Visit], str]:
    def policy(visit: Visit) -> str:
        if visit.purpose != "turn":
            return '{"summary": "nothing to learn", "edits": []}'
        return Code(f"n = {visit.step}; print(n)") if visit.step < total else "done"

    return policy


def gaps_ms(rig: Rig) -> list[float]:
    """From each reply being sent to the next request arriving."""
    turns = [visit for visit in rig.server.visits if visit.purpose == "turn"]
    return [(after.arrived - before.answered) * 1000 for before, after in itertools.pairwise(turns)]


def steps(rig: Rig) -> Figures:
    rig.server.play(counting(1050))
    rig.run("go")
    yield "Step, first 100", median(gaps_ms(rig)[:100]), "ms"
    yield "Step, at 1,000", median(gaps_ms(rig)[950:]), "ms"


def _fan_out_s(rig: Rig, count: int) -> float:
    answers = []

    def policy(visit: Visit) -> str:
        if b"ROOT-TASK" in visit.body:
            return "done" if visit.step else Code(rig.fan_out(count))
        if visit.step and visit.purpose == "turn":
            answers.append(visit)
        return one_cell(visit)

    rig.server.play(policy)
    with rig.session("ROOT-TASK"):
        rig.until(lambda: len(answers) >= count and all(visit.answered for visit in answers))
    return max(visit.answered for visit in answers[:count]) - rig.server.visits[0].answered


def children(rig: Rig) -> Figures:
    times = []
    for _ in range(3):
        rig.stop()
        _overhead_s(rig)
        times.append(_fan_out_s(rig, 32))
    yield "32 children, spawn to last answer", median(times), "s"
    rig.stop()
    with rig.sampling_memory() as samples:
        _fan_out_s(rig, 32)
    yield "Peak memory in that", max(samples), "MB"


def crowd(rig: Rig) -> Figures:
    _overhead_s(rig)
    listings: list[float] = []
    with rig.sampling_memory() as samples, ThreadPoolExecutor() as pool:
        running = pool.submit(_fan_out_s, rig, 500)
        while not running.done():
            listings.append(rig.timed("ls"))
            time.sleep(0.3)
    yield "500 children, while being measured", running.result(), "s"
    yield "Peak memory with 500", max(samples), "MB"
    yield "Slowest `ls` meanwhile", max(listings), "s"

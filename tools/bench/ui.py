"""The terminal UI, timed from outside through a pseudo-terminal. It yields (name, value, unit)."""

import contextlib
import os
import select
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from statistics import median, quantiles

from reprise.events.errors import RepriseError
from reprise.tools.bench.overhead import REPEATS, Figures, counting
from reprise.tools.bench.rig import Rig
from reprise.tools.bench.server import Code, Visit
from reprise.tools.bench.travel import _cells


@contextlib.contextmanager
def terminal(rig: Rig, *arguments: str) -> Iterator[Callable[[str, str], float]]:
    """Gives a function that types some keys, and returns the seconds until the UI has drawn some text."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    ui = subprocess.Popen(
        [*rig.command, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, cwd=rig.workspace, env=rig.env
    )

    def until(keys: str, text: str) -> float:
        started, seen = time.monotonic(), b""
        os.write(ours, keys.encode())
        while text.encode() not in seen.partition(b"\x1b")[2]:  # what comes before is the terminal's own echo
            if not select.select([ours], [], [], 60)[0] or time.monotonic() > started + 60:
                raise RepriseError(f"the UI never showed {text!r}")
            seen += os.read(ours, 1 << 16)
        return time.monotonic() - started

    try:
        yield until
    finally:
        ui.kill()
        ui.wait()
        os.close(ours)
        os.close(theirs)


def _opening_s(rig: Rig, keys: str, text: str, *arguments: str) -> float:
    rig.stop()
    with terminal(rig, *arguments) as until:
        return until(keys, text)


def ui(rig: Rig) -> Figures:
    yield (
        "UI: launch to typed text drawn, nothing running",
        median(_opening_s(rig, "qzq", "qzq") for _ in range(REPEATS)),
        "s",
    )

    def crowd(visit: Visit) -> str:
        if b"ROOT" in visit.body:
            return Code("await asyncio.gather(*(rlm('go') for _ in range(32)))")
        return (
            counting(0)(visit)
            if visit.purpose != "turn"
            else Code(f"for n in range(20): print({visit.step}, n); await asyncio.sleep(0.05)")
        )

    rig.server.play(crowd)
    delays = []
    with terminal(rig, "ROOT") as until:
        until("", "32 sub-agent")
        for letter in map(chr, range(0x100, 0x180)):
            time.sleep(0.05)
            delays.append(until(letter, letter) * 1000)
    yield "UI: key to screen with 32 children at work, median", median(delays), "ms"
    yield "UI: the same, 95th percentile", quantiles(delays, n=20)[-1], "ms"
    rig.stop()
    rig.server.play(_cells(10_000, lambda step: f"print('step', {step})"), delay_s=0)
    rig.call("run", "go", "--name", "long")
    yield (
        "UI: launch to the end of 10,000 steps drawn",
        median(_opening_s(rig, "", "step 10000", "attach", "long") for _ in range(REPEATS)),
        "s",
    )

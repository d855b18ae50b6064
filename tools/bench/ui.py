"""The terminal UI, timed from outside through a pseudo-terminal."""

import contextlib
import os
import select
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from statistics import median, quantiles

from reprise.events.errors import RepriseError
from reprise.tools.bench.overhead import REPEATS
from reprise.tools.bench.policies import NOTHING_LEARNED, cells
from reprise.tools.bench.rig import Figures, Rig
from reprise.tools.bench.server import Code, SeenRequest

DRAW_S = 60
RARE_LETTERS = [chr(code) for code in range(0x100, 0x180)]  # which nothing else draws


@contextlib.contextmanager
def terminal(rig: Rig, *arguments: str) -> Iterator[Callable[[str, str], float]]:
    """Gives a function that types some keys, and returns the seconds until the UI has drawn some text."""
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (50, 200))
    ui = subprocess.Popen(
        [*rig.command, *arguments], stdin=theirs, stdout=theirs, stderr=theirs, cwd=rig.workspace, env=rig.env
    )

    def until(keys: str, text: str) -> float:
        started = time.monotonic()
        output = b""
        os.write(ours, keys.encode())
        while text.encode() not in _drawn(output):
            readable, _, _ = select.select([ours], [], [], DRAW_S)
            if not readable or time.monotonic() > started + DRAW_S:
                raise RepriseError(f"the UI never showed {text!r}")
            output += os.read(ours, 1 << 16)
        return time.monotonic() - started

    try:
        yield until
    finally:
        ui.kill()
        ui.wait()
        os.close(ours)
        os.close(theirs)


def _drawn(output: bytes) -> bytes:
    """Returns what the UI wrote. What comes before the first escape is the terminal's own echo."""
    _, _, drawn = output.partition(b"\x1b")
    return drawn


def ui(rig: Rig, repeats: int = REPEATS, children: int = 32, steps: int = 10_000) -> Figures:
    launches = [_opening_s(rig, "qzq", "qzq") for _ in range(repeats)]
    yield "UI: launch to typed text drawn, nothing running", median(launches), "s"
    delays_ms = _key_delays_ms(rig, children)
    yield f"UI: key to screen with {children} children at work, median", median(delays_ms), "ms"
    yield "UI: the same, 95th percentile", quantiles(delays_ms, n=20)[-1], "ms"
    rig.stop()
    rig.server.play(cells(steps, lambda step: f"print('step', {step})"), delay_s=0)
    rig.call("run", "go", "--name", "long")
    attaches = [_opening_s(rig, "", f"step {steps}", "attach", "long") for _ in range(repeats)]
    yield f"UI: launch to the end of {steps:,} steps drawn", median(attaches), "s"


def _opening_s(rig: Rig, keys: str, text: str, *arguments: str) -> float:
    rig.stop()
    with terminal(rig, *arguments) as until:
        return until(keys, text)


def _key_delays_ms(rig: Rig, children: int) -> list[float]:
    """Returns how long each key takes to reach the screen, while that many children print."""

    def policy(request: SeenRequest) -> str:
        if b"ROOT" in request.body:
            return Code(f"await asyncio.gather(*(rlm('go') for _ in range({children})))")
        if request.purpose != "turn":
            return NOTHING_LEARNED
        return Code(f"for n in range(20): print({request.step}, n); await asyncio.sleep(0.05)")

    rig.server.play(policy)
    delays_ms = []
    with terminal(rig, "ROOT") as until:
        until("", f"{children} sub-agent")
        for letter in RARE_LETTERS:
            time.sleep(0.05)
            delays_ms.append(until(letter, letter) * 1000)
    return delays_ms

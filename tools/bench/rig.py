"""A scratch home and workspace in which to time a harness, and the memory of all its processes."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.tools.bench.server import ModelServer

Figures = Iterator[tuple[str, float, str]]  # what a suite yields: each measure's name, value and unit
SAMPLE_S = 0.05


def survivors(processes: Iterable[psutil.Process], timeout_s: float = 10) -> list[psutil.Process]:
    """Wait for the processes to end. Returns those that still run after `timeout_s`."""
    living = list(processes)
    deadline = time.monotonic() + timeout_s
    while living and time.monotonic() < deadline:
        time.sleep(0.02)
        living = [process for process in living if _is_alive(process)]
    return living


def _is_alive(process: psutil.Process) -> bool:
    """A zombie has ended, whether or not init has noticed."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _pss_kb(process: psutil.Process) -> int:
    """Returns the process's proportional set size, or 0 if it has gone."""
    try:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    except OSError:
        return 0
    _, found, rest = rollup.partition("Pss:")
    if not found:
        return 0
    return int(rest.split()[0])


class Rig:
    command: tuple[str, ...] = (str(Path(sys.executable).with_name("reprise")),)

    def __init__(self, folder: Path, server: ModelServer) -> None:
        self.folder = folder
        self.server = server
        self.home = Home(folder / "state")
        self.workspace = folder / "project"
        self.workspace.mkdir()
        (folder / "user").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "user"),
            "REPRISE_HOME": str(self.home.folder),
            "ANTHROPIC_API_KEY": "not-a-real-key",
            "ANTHROPIC_BASE_URL": server.url,
        }
        self._earlier_pids = set(psutil.pids())

    def call(self, *arguments: object) -> str:
        """Run a command of the harness, which must succeed. Returns what it printed."""
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.workspace, env=self.env, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise RepriseError(f"{command} exited with {done.returncode}: {done.stderr.decode()[-1000:]}")
        return done.stdout.decode()

    def timed(self, *arguments: object) -> float:
        """As `call`, but returns the seconds that it took."""
        started = time.monotonic()
        self.call(*arguments)
        return time.monotonic() - started

    def run(self, prompt: str) -> float:
        """Returns the seconds that a whole run takes."""
        return self.timed("run", prompt)

    def fan_out(self, count: int) -> str:
        """Returns the code of a cell that starts that many children."""
        return f"len(await asyncio.gather(*(rlm('go') for _ in range({count}))))"

    def events(self, session: str, type: str) -> list[dict[str, Any]]:
        """Returns the session's events of one type, as `reprise log --json` prints them."""
        lines = self.call("log", session, "--json").splitlines()
        return [event for event in map(json.loads, lines) if event["type"] == type]

    def step_times_ms(self) -> list[float]:
        """Returns the times from each reply in a turn being sent to the next request arriving."""
        turns = [request for request in self.server.requests if request.purpose == "turn"]
        return [(after.arrived - before.answered) * 1000 for before, after in itertools.pairwise(turns)]

    @contextlib.contextmanager
    def session(self, prompt: str) -> Iterator[None]:
        """Run a session that lasts at least as long as the block, with its client attached while it works."""
        with ThreadPoolExecutor() as pool:
            running = pool.submit(self.run, prompt)
            yield
            running.result()

    def until(self, condition: Callable[[], object], timeout_s: float = 600) -> None:
        deadline = time.monotonic() + timeout_s
        while not condition():
            if time.monotonic() > deadline:
                raise RepriseError(f"{self.command[0]} did not finish in {timeout_s:g} s")
            time.sleep(0.05)

    def stop(self) -> None:
        self.call("shutdown")

    def left_by_shutdown(self) -> list[psutil.Process]:
        """Shut the daemon down. Returns the processes that outlive it."""
        running = self.processes()
        self.stop()
        return survivors({*running, *self.processes()})

    def processes(self) -> list[psutil.Process]:
        """Returns all that started with this rig's HOME, wherever they have been re-parented, and their descendants."""
        found: set[psutil.Process] = set()
        for pid in set(psutil.pids()) - self._earlier_pids:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(pid)
                if process.environ().get("HOME") == self.env["HOME"]:
                    found |= {process, *process.children(recursive=True)}
        return list(found)

    def memory_mb(self) -> float:
        return sum(_pss_kb(process) for process in self.processes()) / 1024

    @contextlib.contextmanager
    def sampling_memory(self) -> Iterator[list[float]]:
        """Gives a list that fills with `memory_mb` while the block lasts."""
        samples: list[float] = []
        done = threading.Event()

        def sample() -> None:
            while not done.wait(SAMPLE_S):
                samples.append(self.memory_mb())

        thread = threading.Thread(target=sample)
        thread.start()
        try:
            yield samples
        finally:
            done.set()
            thread.join()
            samples.append(self.memory_mb())


@contextlib.contextmanager
def open_rig(kind: type[Rig] = Rig) -> Iterator[Rig]:
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, ModelServer() as server:
        rig = kind(Path(folder).resolve(), server)
        try:
            yield rig
        finally:
            rig.stop()
            server.shutdown()

"""A scratch home and workspace in which to time a harness, and the memory of all its processes."""

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from reprise.events.errors import RepriseError
from reprise.tools.bench.server import ModelServer


def survivors(processes: Iterable[psutil.Process], timeout_s: float = 10) -> list[psutil.Process]:
    """Those that still run after a while. A zombie has ended, whether or not init has noticed."""
    living, deadline = list(processes), time.monotonic() + timeout_s
    while living and time.monotonic() < deadline:
        time.sleep(0.02)
        earlier, living = living, []
        for process in earlier:
            with contextlib.suppress(psutil.NoSuchProcess):
                living += [process] * (process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
    return living


class Rig:
    command: tuple[str, ...] = (str(Path(sys.executable).with_name("reprise")),)

    def __init__(self, folder: Path, server: ModelServer) -> None:
        self.folder, self.server, self.workspace = folder, server, folder / "project"
        self.workspace.mkdir()
        (folder / "user").mkdir()
        self.env = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(folder / "user"),
            "REPRISE_HOME": str(folder / "state"),
            "ANTHROPIC_API_KEY": "not-a-real-key",
            "ANTHROPIC_BASE_URL": server.url,
        }
        self.before = set(psutil.pids())

    def call(self, *arguments: object) -> str:
        command = [*self.command, *map(str, arguments)]
        done = subprocess.run(command, cwd=self.workspace, env=self.env, stdin=subprocess.DEVNULL, capture_output=True)
        if done.returncode:
            raise RepriseError(f"{command} exited with {done.returncode}: {done.stderr.decode()[-1000:]}")
        return done.stdout.decode()

    def timed(self, *arguments: object) -> float:
        started = time.monotonic()
        self.call(*arguments)
        return time.monotonic() - started

    def run(self, prompt: str) -> float:
        return self.timed("run", prompt)

    def fan_out(self, count: int) -> str:
        return f"len(await asyncio.gather(*(rlm('go') for _ in range({count}))))"

    @contextlib.contextmanager
    def session(self, prompt: str) -> Iterator[None]:
        """A session that lasts at least as long as the block, with its client attached while it works."""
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
        running = self.processes()
        self.stop()
        return survivors({*running, *self.processes()})

    def processes(self) -> list[psutil.Process]:
        """All that started with this rig's HOME, wherever they have been re-parented, and their descendants."""
        found: set[psutil.Process] = set()
        for pid in set(psutil.pids()) - self.before:
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).environ().get("HOME") == self.env["HOME"]:
                    found |= {process, *process.children(recursive=True)}
        return list(found)

    def memory_mb(self) -> float:
        total_kb = 0
        for process in self.processes():
            with contextlib.suppress(OSError, IndexError):
                total_kb += int(Path(f"/proc/{process.pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0])
        return total_kb / 1024

    @contextlib.contextmanager
    def sampling_memory(self) -> Iterator[list[float]]:
        samples: list[float] = []
        done = threading.Event()

        def sample() -> None:
            while not done.wait(0.05):
                samples.append(self.memory_mb())

        (thread := threading.Thread(target=sample)).start()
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

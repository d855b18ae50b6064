"""Kills the real daemon and its kernels under load, in a scratch home, and then checks that nothing came of it."""

import itertools
import random
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import click
import psutil

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.session import TextAppended
from reprise.tools.bench.policies import ACCEPTED
from reprise.tools.bench.rig import Rig, open_rig, survivors
from reprise.tools.bench.server import Code, SeenRequest
from reprise.tools.client.connection import Client
from reprise.tools.invariants import violations

TREES = 2
ROOT_STEPS = 10
CHILD_STEPS = 2
SENDS = 3
PROGRESS_S = 30
VICTIMS = ("daemon", "daemon", "kernel", "kernel", "process supervisor")
# Each cell first writes a mark of its own to a file, so that one that ran twice shows.
MARK = "print(open('marks', 'a').write('cell{mark}\\n'))"
WORK = (
    "await llm('a word')",
    "harness.memory.create('m{mark}', 'a fact')",
    "await background('sleep 0.1')",
    "import time; x = {mark}; time.sleep(0.1)",
    "await rlm('CHILD')",
    "rlm('CHILD').send('more')",
    "background('sleep 0.2; echo job{mark} >> marks')",
    "background('sleep 1000', wait=False)",
)
CHILD_CHOICES = 4  # a child does only the first kinds of work, which leave nothing running
OTHER_REPLIES = {"review": ACCEPTED, "refine": '{"summary": "nothing", "edits": []}'}


class CrashTrial:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig = rig
        self.client = Client(rig.home)
        self.over = threading.Event()
        self.acknowledged: list[str] = []  # the messages that `reprise send` has taken
        self.restarts_s: list[float] = []  # how long the watchdog took to bring each daemon back
        self._schedule = random.Random(seed)  # the pauses, and the kinds of victim
        self._choices = random.Random(-seed)  # all that depends on how threads interleave
        self._marks = itertools.count()
        self._orphans: set[psutil.Process] = set()  # what a killed process had started

    # The load

    def reply(self, request: SeenRequest) -> str:
        if b"ROOT" in request.body:
            steps = ROOT_STEPS
            work: tuple[str, ...] = WORK
        else:
            steps = CHILD_STEPS
            work = WORK[:CHILD_CHOICES]
        if request.purpose != "turn" or request.step >= steps:
            return OTHER_REPLIES.get(request.purpose, "done")
        template = "\n".join([MARK, self._choices.choice(work), "print({mark})"])
        return Code(template.format(mark=next(self._marks)))

    def load(self) -> None:
        """Run one tree after another, as a user would, until the trial is over."""
        while not self.over.is_set():
            tree = self.rig.call("run", "ROOT", "--detach", "--heartbeat", "3s", "beat").strip()
            for _ in range(SENDS):
                text = f"note{next(self._marks)}"
                self.rig.call("send", tree, text)
                self.acknowledged.append(text)
            self.rig.call("wait", tree, "--timeout", "5m")
            self.rig.call("stop", tree)

    # The kills

    def kill(self) -> bool:
        """Kill one process after a pause. Returns False if there was nothing of the chosen kind just then."""
        time.sleep(self._schedule.uniform(0, 0.5))
        daemon = psutil.Process(self._daemon_pid())
        kind = self._schedule.choice(VICTIMS)
        try:
            victim = self._find_victim(kind, daemon)
            if victim is None:
                return False
            self._orphans.update(victim.children(recursive=True))
            victim.kill()
        except psutil.NoSuchProcess:
            return False
        if victim == daemon:
            self._await_restart(daemon.pid)
        return True

    def _daemon_pid(self) -> int:
        return self.client.connect(start=False).pid

    def _find_victim(self, kind: str, daemon: psutil.Process) -> psutil.Process | None:
        if kind == "daemon":
            return daemon
        # Below the daemon, only a kernel has threads.
        kernels = [process for process in daemon.children(recursive=True) if process.num_threads() > 1]
        if not kernels:
            return None
        kernel = self._choices.choice(kernels)
        if kind == "kernel":
            return kernel
        supervisor = psutil.Process(kernel.ppid())
        if supervisor not in daemon.children(recursive=True):
            return None
        return supervisor

    def _await_restart(self, killed_pid: int) -> None:
        started = time.monotonic()
        while self._daemon_pid() == killed_pid:
            time.sleep(0.005)
        self.restarts_s.append(time.monotonic() - started)
        if len(self.restarts_s) % 2 == 0:
            self._await_progress()

    def _await_progress(self) -> None:
        """Wait for some model calls. A session that meets crash after crash with no progress is rightly set aside."""
        server = self.rig.server
        enough = len(server.requests) + 2 * TREES
        deadline = time.monotonic() + PROGRESS_S
        while len(server.requests) < enough and time.monotonic() < deadline:
            time.sleep(0.02)

    # The checks

    def faults(self) -> Iterator[str]:
        """Shut the daemon down, and yield a line for each thing that is wrong."""
        for process in survivors(self._orphans):
            yield f"{process} outlived its parent"
        for process in self.rig.left_by_shutdown():
            yield f"{process} outlived the shutdown"
        yield from self._log_faults()
        yield from self._cell_faults()
        yield from self._message_faults()
        diagnostics = self.client.home.diagnostics.read_text()
        if "Traceback" in diagnostics:
            yield f"an actor crashed:\n{diagnostics[-3000:]}"

    def _log_faults(self) -> Iterator[str]:
        for invariant, lines in violations(self.client.log).items():
            for line in lines:
                yield f"{invariant}: {line}"
        for session in self.client.log.sessions():
            if session.status not in ("done", "stopped"):
                yield f"{session.name} is {session.status}"

    def _cell_faults(self) -> Iterator[str]:
        written = (self.rig.workspace / "marks").read_text()
        runs = Counter(written.split())
        marks: dict[int, str] = {}  # by cell
        for record in self.client.log.events(types=[CellStarted, CellFinished]):
            match record.event:
                case CellStarted(code=code):
                    marks[record.id] = re.findall(r"cell\d+", code)[0]
                case CellFinished(status="ok", cell=cell) if not runs[marks[cell]]:
                    yield f"cell {cell} has a result, but never ran"
        for mark, count in runs.items():
            if count > 1:
                yield f"{mark} ran {count} times"

    def _message_faults(self) -> Iterator[str]:
        heard = Counter[str]()
        for record in self.client.log.events(types=[TextAppended]):
            assert isinstance(record.event, TextAppended)
            heard.update(re.findall(r"note\d+", record.event.text))
        for text in self.acknowledged:
            if heard[text] != 1:
                yield f"{text} reached the model {heard[text]} times"


def _print_summary(trial: CrashTrial, kills: int) -> None:
    log = trial.client.log
    times_s = trial.restarts_s
    click.echo(f"{kills} kills, {len(times_s)} of the daemon; {len(log.sessions())} sessions, {log.last_id()} events")
    click.echo(f"{len(trial.acknowledged)} acknowledged messages")
    if times_s:
        click.echo(f"back in {median(times_s):.2f} s at the median, {max(times_s):.2f} s at most")


@click.command()
@click.option("--kills", default=20, type=click.IntRange(1), help="How many processes to kill.")
@click.option("--seed", default=0, help="Fixes the pauses and the kinds of victim. The scheduling still varies.")
def crash(kills: int, seed: int) -> None:
    """Send SIGKILL to the daemon, kernels and process supervisors of a scratch home while agents work in it. Linux only."""
    with open_rig() as rig, ThreadPoolExecutor() as pool:
        rig.call("run", "start the daemon")
        trial = CrashTrial(rig, seed)
        rig.server.play(trial.reply)
        loads = [pool.submit(trial.load) for _ in range(TREES)]
        killed = 0
        try:
            while killed < kills and not any(load.done() for load in loads):
                if trial.kill():
                    killed += 1
        finally:
            trial.over.set()
        errors = [load.exception() for load in loads]  # this waits for their last trees
        faults = [str(error) for error in errors if error]
        faults += trial.faults()
        _print_summary(trial, killed)
    if faults:
        raise click.ClickException("\n".join(faults))
    click.echo("nothing lost, nothing run twice, no orphan")


if __name__ == "__main__":
    crash()

"""Kills the real daemon and its kernels under load, in a scratch home, and then checks that nothing came of it."""

import contextlib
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

from reprise.events.home import Home
from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.session import TextAppended
from reprise.tools.bench.rig import Rig, open_rig, survivors
from reprise.tools.bench.server import Code, Visit
from reprise.tools.client.connection import Client
from reprise.tools.invariants import violations

TREES, ROOT_STEPS, CHILD_STEPS, SENDS = 2, 10, 2, 3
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
ASIDES = {"review": '{"verdict": "accept", "reason": "fine"}', "refine": '{"summary": "nothing", "edits": []}'}


class Storm:
    def __init__(self, rig: Rig, seed: int) -> None:
        self.rig, self.client, self.over = rig, Client(Home(rig.folder / "state")), threading.Event()
        self.moments, self.choices, self.marks = random.Random(seed), random.Random(-seed), itertools.count()
        self.acknowledged: list[str] = []
        self.comebacks_s: list[float] = []
        self.bereaved: set[psutil.Process] = set()  # what a killed process had started

    def reply(self, visit: Visit) -> str:
        root = b"ROOT" in visit.body
        if visit.purpose != "turn" or visit.step >= (ROOT_STEPS if root else CHILD_STEPS):
            return ASIDES.get(visit.purpose, "done")
        work = "print(open('marks', 'a').write('cell{mark}\\n'))\n" + self.choices.choice(WORK if root else WORK[:4])
        return Code(f"{work}\nprint({{mark}})".format(mark=next(self.marks)))

    def load(self) -> None:
        """One tree after another, as a user would run them."""
        while not self.over.is_set():
            tree = self.rig.call("run", "ROOT", "--detach", "--heartbeat", "3s", "beat").strip()
            for _ in range(SENDS):
                self.rig.call("send", tree, text := f"note{next(self.marks)}")
                self.acknowledged.append(text)
            self.rig.call("wait", tree, "--timeout", "5m")
            self.rig.call("stop", tree)

    def kill(self) -> bool:
        """False if there was nothing of the chosen kind just then."""
        time.sleep(self.moments.uniform(0, 0.5))
        victim = daemon = psutil.Process(self.client.connect(start=False).pid)
        kind = self.moments.choice(("daemon", "daemon", "kernel", "kernel", "warden"))
        with contextlib.suppress(psutil.NoSuchProcess):
            if kind != "daemon":  # below the daemon, only a kernel has threads
                if not (kernels := [p for p in daemon.children(recursive=True) if p.num_threads() > 1]):
                    return False
                kernel = self.choices.choice(kernels)
                victim = kernel if kind == "kernel" else psutil.Process(kernel.ppid())
                if victim != kernel and victim not in daemon.children(recursive=True):
                    return False
            self.bereaved |= set(victim.children(recursive=True))
            victim.kill()
            started = time.monotonic()
            if victim == daemon:
                while self.client.connect(start=False).pid == daemon.pid:
                    time.sleep(0.005)
                self.comebacks_s.append(time.monotonic() - started)
                if len(self.comebacks_s) % 2 == 0:
                    self.await_reply()
            return True
        return False

    def await_reply(self) -> None:
        """A session that meets crash after crash with no progress is rightly set aside."""
        count, deadline = len(self.rig.server.visits), time.monotonic() + 30
        while len(self.rig.server.visits) < count + 2 * TREES and time.monotonic() < deadline:
            time.sleep(0.02)

    def faults(self) -> Iterator[str]:
        log, home = self.client.log, self.client.home
        yield from (f"{process} outlived its parent" for process in survivors(self.bereaved))
        yield from (f"{process} outlived the shutdown" for process in self.rig.left_by_shutdown())
        yield from (f"{name}: {line}" for name, lines in violations(log).items() for line in lines)
        yield from (f"{row.name} is {row.status}" for row in log.sessions() if row.status not in ("done", "stopped"))
        marks, heard, cells = Counter((self.rig.workspace / "marks").read_text().split()), Counter[str](), {}
        for record in log.events(types=[TextAppended, CellStarted, CellFinished]):
            match record.event:
                case TextAppended(text=text):
                    heard.update(re.findall(r"note\d+", text))
                case CellStarted(code=code):
                    cells[record.id] = re.findall(r"cell\d+", code)[0]
                case CellFinished(status="ok", cell=cell) if not marks[cells[cell]]:
                    yield f"cell {cell} has a result, but never ran"
        yield from (f"{mark} ran {count} times" for mark, count in marks.items() if count > 1)
        yield from (f"{text} reached the model {heard[text]} times" for text in self.acknowledged if heard[text] != 1)
        if "Traceback" in (diagnostics := home.diagnostics.read_text()):
            yield f"an actor crashed:\n{diagnostics[-3000:]}"


@click.command()
@click.option("--kills", default=20, type=click.IntRange(1), help="How many processes to kill.")
@click.option("--seed", default=0, help="Fixes the pauses and the kinds of victim. The scheduling still varies.")
def crash(kills: int, seed: int) -> None:
    """Send SIGKILL to the daemon, kernels and wardens of a scratch home while agent trees work in it. Linux only."""
    with open_rig() as rig, ThreadPoolExecutor() as pool:
        rig.call("run", "start the daemon")
        storm, done = Storm(rig, seed), 0
        rig.server.play(storm.reply)
        loads = [pool.submit(storm.load) for _ in range(TREES)]
        try:
            while done < kills and not any(load.done() for load in loads):
                done += storm.kill()
        finally:
            storm.over.set()
        faults = [str(error) for load in loads if (error := load.exception())] + list(storm.faults())
        log, times_s = storm.client.log, storm.comebacks_s
        click.echo(
            f"{done} kills, {len(times_s)} of the daemon; {len(log.sessions())} sessions, {log.last_id()} events"
        )
        click.echo(f"{len(storm.acknowledged)} acknowledged messages")
        if times_s:
            click.echo(f"back in {median(times_s):.2f} s at the median, {max(times_s):.2f} s at most")
    if faults:
        raise click.ClickException("\n".join(faults))
    click.echo("nothing lost, nothing run twice, no orphan")


if __name__ == "__main__":
    crash()

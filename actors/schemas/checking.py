"""Having a worker process check a schema or a reply, while the daemon's loop goes on.

A tree's checks take turns, so however many it has, it keeps one worker and one thread busy, and delays no other tree.
Workers are kept for the next check, which then costs a round trip through two pipes.
"""

import atexit
import contextlib
import signal
import subprocess
import sys
import weakref
from collections import deque

import msgspec
import trio

from reprise.actors.runtime import Runtime
from reprise.actors.schemas import worker
from reprise.actors.schemas.worker import Finding, Task
from reprise.events.base import digest_of
from reprise.events.config import Schema
from reprise.events.schemas import SchemaVerdict

DEADLINE_S = 10.0


class NoFinding(Exception):
    """A worker ended before it had answered."""


class DeadlinePassed(NoFinding):
    pass


class WorkerProcess:
    def __init__(self) -> None:
        # With -P, no module comes from the working folder, which may be one that an agent can write to.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
        )

    def ask(self, task: Task) -> Finding:
        """Blocks until the worker answers or ends."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):  # it has ended, as the empty line below shows
            self.process.stdin.write(msgspec.json.encode(task) + b"\n")
            self.process.stdin.flush()
        line = self.process.stdout.readline()
        if line.endswith(b"\n"):
            _idle_workers.append(self)
            return msgspec.json.decode(line, type=Finding)
        code = self.close()
        if code == -signal.SIGALRM:
            raise DeadlinePassed(f"that took more than {task.deadline_s:g} s")
        raise NoFinding(f"the process that checks it ended with {code}")

    def close(self) -> int:
        """Close its input, at which it ends, and return its exit code."""
        assert self.process.stdin and self.process.stdout
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.stdout.close()
        return self.process.wait()


_idle_workers: deque[WorkerProcess] = deque()  # threads share it, and only append and pop
_turns: weakref.WeakValueDictionary[str, trio.Lock] = weakref.WeakValueDictionary()  # by tree


@atexit.register
def _close_idle_workers() -> None:
    while _idle_workers:
        _idle_workers.pop().close()


def _examine(task: Task) -> Finding:
    """Blocks. An idle worker may have ended by itself, and then the next one is asked."""
    while True:
        try:
            idle = _idle_workers.pop()
        except IndexError:
            return WorkerProcess().ask(task)
        try:
            return idle.ask(task)
        except DeadlinePassed:
            raise
        except NoFinding:
            continue


async def _finding(runtime: Runtime, tree: str, task: Task, failure: str) -> Finding:
    """If no worker answers, the fault is `failure`, with the reason."""
    async with _turns.setdefault(tree, trio.Lock()):
        try:
            finding: Finding = await runtime.blocking(_examine, task)
        except (NoFinding, OSError, RecursionError, msgspec.DecodeError) as error:
            return Finding(fault=f"{failure} ({error})")
    return finding


async def check_schema(runtime: Runtime, tree: str, schema: Schema) -> str:
    """What is wrong with a schema, or "" if it can be used."""
    finding = await _finding(runtime, tree, Task(schema, None, DEADLINE_S), "the schema cannot be checked")
    return finding.fault


async def check_reply(runtime: Runtime, tree: str, schema: Schema, text: str) -> SchemaVerdict:
    task = Task(schema, text, DEADLINE_S)
    finding = await _finding(runtime, tree, task, "cannot be checked against the schema")
    return SchemaVerdict(digest_of(schema), finding.fault)

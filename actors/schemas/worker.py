"""The process that validates. It reads one `Task` a line, and writes one `Finding` for each.

It ends when its input closes, after a minute with no task, or at a task's deadline. The deadline is an alarm with no
handler, so it holds even inside a library's C code, and even if the daemon has died.
"""

import select
import signal
import sys

import msgspec

from reprise.actors.schemas import validation
from reprise.events.config import Schema

IDLE_S = 60.0


class Task(msgspec.Struct):
    schema: Schema
    reply: str | None  # None: check the schema itself
    deadline_s: float


class Finding(msgspec.Struct):
    fault: str = ""


def examine(task: Task) -> Finding:
    if task.reply is None:
        return Finding(fault=validation.schema_fault(task.schema))
    try:
        validation.parse(task.reply, task.schema)
    except validation.Invalid as invalid:
        return Finding(fault=str(invalid))
    return Finding()


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    validation.schema_fault({})  # so that no deadline has to cover the imports
    while True:
        readable, _, _ = select.select([sys.stdin], [], [], IDLE_S)
        if not readable:
            return
        line = sys.stdin.buffer.readline()
        if not line:
            return
        task = msgspec.json.decode(line, type=Task)
        signal.setitimer(signal.ITIMER_REAL, task.deadline_s)
        finding = msgspec.json.encode(examine(task))
        signal.setitimer(signal.ITIMER_REAL, 0)
        sys.stdout.buffer.write(finding + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

"""The small process that holds the home's lock, starts the daemon, and starts it again when it is killed.

It keeps each tree's environment in memory, so that a new daemon has the keys although no file does.
"""

import contextlib
import gc
import json
import os
import sys
import time

MAX_FAILURES = 12  # in a row, with no progress between them
STEADY_S = 60.0
Environs = dict[str, dict[str, str]]


def be_daemon(folder: str, tuning: str, environs: Environs, pipe: int) -> int:
    gc.disable()
    from pathlib import Path

    # sqlite-utils imports these two if they are installed, which costs the daemon 20 MB and a tenth of a second.
    sys.modules.update(numpy=None, pandas=None)  # type: ignore[call-overload]
    from reprise.actors import daemon
    from reprise.actors.trees import Trees
    from reprise.events.home import Home
    from reprise.events.messages.control import Tuning

    del sys.modules["numpy"], sys.modules["pandas"]
    gc.freeze()
    gc.enable()
    with open(pipe, "w") as watchdog:

        def remember(tree: str, environ: dict[str, str] | None) -> None:
            with contextlib.suppress(BrokenPipeError):  # the watchdog was killed, and the work goes on without it
                print(json.dumps([tree, environ]), file=watchdog, flush=True)

        os._exit(daemon.main(Home(Path(folder)), Trees(environs, remember), Tuning(**json.loads(tuning))))


def last_reply(folder: str) -> int:
    import sqlite3

    query = "select id from events where type = 'model_replied' order by id desc limit 1"
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(f"{folder}/log.db")) as db:
        return sum(id for (id,) in db.execute(query))
    return 0  # the next daemon says what is wrong with the log


def keep(folder: str, tuning: str) -> None:
    environs: Environs = {}
    failures = progress = 0
    while failures < MAX_FAILURES:
        reader, writer = os.pipe()
        started, known = time.monotonic(), len(environs)
        if (pid := os.fork()) == 0:
            os.close(reader)
            be_daemon(folder, tuning, environs, writer)
        os.close(writer)
        with open(reader) as lines:
            environs.update(json.loads(line) for line in lines if line.endswith("\n"))
        environs = {tree: environ for tree, environ in environs.items() if environ is not None}
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        served = os.path.exists(f"{folder}/daemon.json")
        if served:
            os.unlink(f"{folder}/daemon.json")
        if code >= 0 and not (code == 1 and served):
            return  # it left on purpose, or cannot start
        before, progress = progress, last_reply(folder)
        steady = progress != before or len(environs) > known or time.monotonic() - started > STEADY_S
        failures = 0 if steady else failures + 1
        time.sleep(min(30.0, 0.025 * (2**failures - 1)))
    print(f"the daemon crashed {MAX_FAILURES} times in a row", file=sys.stderr)


if __name__ == "__main__":
    keep(sys.argv[1], sys.argv[2])

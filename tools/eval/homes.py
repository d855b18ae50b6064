"""The private homes in which a worker runs its attempts: one for each thread, kept warm between attempts."""

import contextlib
import multiprocessing.util
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from reprise.events.home import Home
from reprise.tools.client.evaluating import EvalClient

ATTEMPTS_PER_HOME = 50  # a home only grows


class WorkerHome:
    """A home in a temporary folder, with its actors running. It shares only the user's keys."""

    def __init__(self) -> None:
        self.attempts = 0
        with contextlib.ExitStack() as held:
            temporary = held.enter_context(tempfile.TemporaryDirectory(prefix="reprise-eval-"))
            self.folder = Path(temporary).resolve()
            home = Home(self.folder / "home")
            home.create()
            home.keys.symlink_to(Home.find().keys)
            self.client = held.enter_context(EvalClient(home))
            # Unlike atexit, this also runs when a worker process ends.
            self.close = multiprocessing.util.Finalize(None, held.pop_all().close, exitpriority=0)


_homes: dict[int, WorkerHome] = {}  # by thread


@contextlib.contextmanager
def borrowed() -> Iterator[tuple[EvalClient, Path]]:
    """Gives the client of this thread's home, and an empty folder for one attempt.

    If the block raises, the home is closed, since something may still be running in it.
    """
    thread = threading.get_ident()
    if thread not in _homes:
        _homes[thread] = WorkerHome()
    home = _homes[thread]
    home.attempts += 1
    reusable = False
    try:
        with tempfile.TemporaryDirectory(dir=home.folder, ignore_cleanup_errors=True) as folder:
            yield home.client, Path(folder)
        reusable = home.attempts < ATTEMPTS_PER_HOME
    finally:
        if not reusable:
            del _homes[thread]
            home.close()


def close_all() -> None:
    """End the work in every home of this process, and delete them."""
    for home in list(_homes.values()):
        home.close()

"""Where attempts run: processes on this machine, or a Dask cluster."""

import contextlib
import importlib.util
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

from reprise.events.errors import RepriseError, UsageError
from reprise.tools.eval.attempt import desks

Pool = tuple[Executor, Callable[[], int]]  # and how many attempts it should hold now
LOCAL_JOBS = 4
CONNECT_S, WORKERS_S = 15, 600


def _tie(lifeline: Connection) -> None:
    """A worker ends, with its agent, when the command does, even by `kill -9`."""

    def watch() -> None:
        try:
            lifeline.poll(None)
            for desk in list(desks.values()):
                desk.close()
        finally:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextlib.contextmanager
def local(jobs: int | None) -> Iterator[Pool]:
    theirs, ours = multiprocessing.Pipe(duplex=False)
    size, spawn = jobs or LOCAL_JOBS, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(size, spawn, _tie, (theirs,)) as executor:
        try:
            yield executor, lambda: size
        except BrokenExecutor:
            raise RepriseError("a worker process was killed: run the same command again to go on") from None
        except BaseException:
            ours.close()
            raise


@contextlib.contextmanager
def cluster(address: str, jobs: int | None) -> Iterator[Pool]:
    if not importlib.util.find_spec("distributed"):
        raise UsageError("--scheduler needs Dask: install reprise-agent[dask]")
    distributed: Any = importlib.import_module("distributed")
    try:
        client = distributed.Client(address, timeout=CONNECT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RepriseError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def size() -> int:
        try:
            client.wait_for_workers(1, timeout=WORKERS_S)
            return jobs or max(1, sum(client.nthreads().values()))
        except (OSError, RuntimeError) as error:
            raise RepriseError(f"the cluster at {address} is lost ({error}): run the same command to go on") from None

    with client:
        yield client.get_executor(pure=False), size

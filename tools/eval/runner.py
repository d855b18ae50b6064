"""Handing out the attempts that a run still lacks, to processes on this machine or to a Dask cluster."""

import contextlib
import multiprocessing.connection
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ProcessPoolExecutor, wait

from msgspec.structs import replace

from reprise.events.errors import RepriseError
from reprise.events.text.harness_folder import write_folder
from reprise.tools.eval.attempt import Job, attempt, desks
from reprise.tools.eval.files import pack
from reprise.tools.eval.results import Outcome, Result, Run
from reprise.tools.eval.sources import from_extra
from reprise.tools.eval.tasks import Task, context_of

Pool = tuple[Executor, Callable[[], int]]  # and how many attempts it should hold now
LOCAL_JOBS, MAX_ERRORS_IN_A_ROW = 4, 20
POLL_S, CONNECT_S, WORKERS_S = 5, 15, 600


def carry_out(run: Run, tasks: list[Task], template: Job, pool: Pool) -> Iterator[Result]:
    """Each new row, once it is on disk. A continual repeat is one chain of tasks in order, which an error ends."""
    (executor, size), continual = pool, run.plan.harness == "continual"
    numbers, done = range(1, run.plan.repeats + 1), {(result.id, result.attempt) for result in run.results}
    groups = [tasks] if continual else [[task] for task in tasks]
    chains = ((deque(task for task in group if (task.id, n) not in done), n) for group in groups for n in numbers)
    ready = deque((chain, number) for chain, number in chains if chain)
    latest = {result.attempt: result for result in run.results if continual}
    running: dict[Future[Outcome], tuple[deque[Task], int]] = {}
    errors, unusable = 0, ""
    while running or ready:
        for _ in range(min(len(ready), size() - len(running))):
            chain, number = ready.popleft()
            task = replace(chain[0], context_text=context_of(chain[0]))
            harness = run.harness_after(latest[number]) if number in latest else template.harness
            job = replace(template, task=task, attempt=number, files=pack(task.files), harness=harness)
            running[executor.submit(attempt, job)] = chain, number
        for future in wait(running, POLL_S, FIRST_COMPLETED).done:
            chain, number = running.pop(future)
            task = chain.popleft()
            try:
                outcome = future.result()
            except BrokenExecutor:
                raise
            except Exception as error:  # Dask has given up on it, or a worker cannot load Reprise
                outcome = Outcome(Result(task.id, number, detail=f"the worker failed: {error!r}"))
            if outcome.unusable:
                unusable = outcome.unusable
                continue
            run.add(outcome)
            errors = errors + 1 if outcome.result.score is None else 0
            if continual and not errors:
                latest[number] = outcome.result
                ready += [(chain, number)] * bool(chain)
            yield outcome.result
        if unusable or errors >= MAX_ERRORS_IN_A_ROW:
            ready.clear()
    if unusable:
        raise RepriseError(unusable)
    for number, result in latest.items():
        write_folder(run.folder / "learned" / str(number), run.harness_after(result), stored=lambda edit: True)


def _tie(lifeline: multiprocessing.connection.Connection) -> None:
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
    try:
        client = from_extra("distributed", "dask").Client(address, timeout=CONNECT_S, set_as_default=False)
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

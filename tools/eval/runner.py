"""Handing out the attempts that a run still lacks, and keeping what comes back."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from msgspec.structs import replace

from reprise.events.harness_folder import write_folder
from reprise.tools.eval.attempt import Job, attempt
from reprise.tools.eval.pools import Pool
from reprise.tools.eval.results import Outcome, Result, Run
from reprise.tools.eval.tasks import Task, context_of, pack

MAX_ERRORS_IN_A_ROW = 20
POLL_S = 5


def carry_out(run: Run, tasks: list[Task], template: Job, pool: Pool) -> Iterator[Result]:
    """Each new row, once it is on disk. A chain's tasks run in order, and an error ends it.

    In a continual run each repeat is one chain through all the tasks. In any other, each attempt is its own.
    """
    (executor, size), continual = pool, run.plan.harness == "continual"
    numbers, done = range(1, run.plan.repeats + 1), {(result.id, result.attempt) for result in run.results}
    groups = [tasks] if continual else [[task] for task in tasks]
    chains = ((deque(task for task in group if (task.id, n) not in done), n) for group in groups for n in numbers)
    ready = deque((chain, number) for chain, number in chains if chain)
    latest = {result.attempt: result for result in run.results if continual}
    running: dict[Future[Outcome], tuple[deque[Task], int]] = {}
    errors = 0
    while running or ready:
        for _ in range(min(len(ready), size() - len(running))):
            chain, number = ready.popleft()
            job = replace(
                template,
                task=replace(chain[0], context_text=context_of(chain[0])),
                attempt=number,
                files=pack(chain[0].files) if chain[0].files else b"",
                harness=run.harness_after(latest[number]) if number in latest else template.harness,
            )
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
            run.add(outcome)
            errors = errors + 1 if outcome.result.score is None else 0
            if continual and not errors:
                latest[number] = outcome.result
                if chain:
                    ready.append((chain, number))
            if errors >= MAX_ERRORS_IN_A_ROW:
                ready.clear()
            yield outcome.result
    for number, result in latest.items():
        write_folder(run.folder / "learned" / str(number), run.harness_after(result), stored=lambda edit: True)

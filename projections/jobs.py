"""A session's background jobs, and who waits for them."""

from typing import NamedTuple

from reprise.events.autonomy import JobFinished, JobKilled, JobStarted, TimerSet
from reprise.events.host_calls import AwaitJob, StopJob
from reprise.events.kernel import HostAnswered, HostCallCancelled, HostCalled
from reprise.events.record import Record
from reprise.events.session import BranchStarted, TextAppended
from reprise.projections.part import StatePart


class EndedJob(NamedTuple):
    event: int  # the id under which the model hears of it
    result: JobFinished


class Jobs(StatePart):
    running: dict[int, JobStarted] = {}
    killed: set[int] = set()
    unwanted: set[int] = set()  # those that the agent itself stopped
    left_behind: set[int] = set()  # those that were running at the moment of a fork or a rewind, and have no result
    ended: dict[int, EndedJob] = {}
    unheard: dict[int, JobStarted] = {}  # ended jobs that neither a cell nor the model has seen
    unnamed: dict[int, int] = {}  # ticket: the job or heartbeat that it started
    awaited: dict[int, tuple[int, int | None]] = {}  # ticket: the job, and the cell that waits

    @property
    def busy(self) -> bool:
        return any(job.wait for job in self.running.values())

    @property
    def has_news(self) -> bool:
        """Whether a job that the session waited for has ended unheard."""
        return any(job.wait for job in self.unheard.values())

    def on_job_started(self, event: JobStarted, record: Record) -> None:
        self.running[record.id] = event
        if event.ticket:
            self.unnamed[event.ticket] = record.id

    def on_timer_set(self, event: TimerSet, record: Record) -> None:
        if event.ticket:
            self.unnamed[event.ticket] = record.id

    def on_job_killed(self, event: JobKilled, record: Record) -> None:
        self.killed.add(event.job)

    def on_job_finished(self, event: JobFinished, record: Record) -> None:
        self._end(event, record.id)

    def on_host_called(self, event: HostCalled, record: Record) -> None:
        call = event.call
        if isinstance(call, AwaitJob):
            self.awaited[event.ticket] = (call.job, record.cause)
        elif isinstance(call, StopJob) and call.job in self.running:
            self.unwanted.add(call.job)

    def on_host_answered(self, event: HostAnswered, record: Record) -> None:
        self.unnamed.pop(event.ticket, None)
        wait = self.awaited.pop(event.ticket, None)
        if wait and event.collected:
            job, _ = wait
            self.unheard.pop(job, None)

    def on_host_call_cancelled(self, event: HostCallCancelled, record: Record) -> None:
        self.unnamed.pop(event.ticket, None)
        self.awaited.pop(event.ticket, None)

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        for job in list(self.unheard):
            if self.ended[job].event in event.delivered:
                del self.unheard[job]

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        for job in list(self.running):
            self.left_behind.add(job)
            self._end(JobFinished(job, None, ""), job)
        self.awaited = {}
        self.unnamed = {}

    def _end(self, result: JobFinished, event: int) -> None:
        job = result.job
        started = self.running.pop(job)
        if not started.gate:
            self.ended[job] = EndedJob(event, result)
            if job not in self.unwanted:
                self.unheard[job] = started
        self.killed.discard(job)
        self.unwanted.discard(job)

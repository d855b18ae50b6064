"""A session's background jobs, and who waits for them."""

import msgspec

from reprise.events.autonomy import (
    JobFinished,
    JobKilled,
    JobStarted,
    TimerSet,
)
from reprise.events.host_calls import AwaitJob, StopJob
from reprise.events.kernel import HostAnswered, HostCallCancelled, HostCalled
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    TextAppended,
)


class Jobs(msgspec.Struct):
    running: dict[int, JobStarted] = {}
    killed: set[int] = set()
    unwanted: set[int] = set()  # those that the agent itself stopped
    ended: dict[int, tuple[int, JobFinished]] = {}  # job: its result, with that event's id
    unheard: dict[int, JobStarted] = {}  # ended jobs that neither a cell nor the model has seen
    unnamed: dict[int, int] = {}  # ticket: the job or heartbeat that it started
    awaited: dict[int, tuple[int, int | None]] = {}  # ticket: the job, and the cell that waits

    @property
    def busy(self) -> bool:
        return any(job.wait for job in self.running.values())

    def on_job_started(self, event: JobStarted, record: Record) -> None:
        self.running[record.id] = event
        self.on_timer_set(event, record)

    def on_timer_set(self, event: TimerSet | JobStarted, record: Record) -> None:
        if event.ticket:
            self.unnamed[event.ticket] = record.id

    def on_job_killed(self, event: JobKilled, record: Record) -> None:
        self.killed.add(event.job)

    def on_job_finished(self, event: JobFinished, record: Record) -> None:
        if not (job := self.running.pop(event.job)).gate:
            self.ended[event.job] = record.id, event
            if event.job not in self.unwanted:
                self.unheard[event.job] = job
        self.killed.discard(event.job)
        self.unwanted.discard(event.job)

    def on_host_called(self, event: HostCalled, record: Record) -> None:
        if isinstance(event.call, AwaitJob):
            self.awaited[event.ticket] = event.call.job, record.cause
        elif isinstance(event.call, StopJob) and event.call.job in self.running:
            self.unwanted.add(event.call.job)

    def on_host_answered(self, event: HostAnswered | HostCallCancelled, record: Record) -> None:
        self.unnamed.pop(event.ticket, None)
        if (wait := self.awaited.pop(event.ticket, None)) and isinstance(event, HostAnswered) and event.collected:
            self.unheard.pop(wait[0], None)

    on_host_call_cancelled = on_host_answered

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        if self.unheard:
            self.unheard = {id: job for id, job in self.unheard.items() if self.ended[id][0] not in event.delivered}

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        for id in list(self.running):
            self.on_job_finished(
                JobFinished(id, None, "It does not run on in a fork or after a rewind."),
                msgspec.structs.replace(record, id=id),
            )
        self.awaited, self.unnamed = {}, {}

"""Going through a tree's record in order: starting its cells and jobs again, and comparing each as it ends."""

import bisect
from dataclasses import dataclass, field

import trio
from msgspec.structs import replace

from reprise.actors.travel.replay import Divergence
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.kernel import (
    CellFinished,
    CellStarted,
    HostAnswered,
    HostCallCancelled,
    HostCalled,
    HostRead,
    KernelStarted,
)
from reprise.events.record import Record
from reprise.events.session import SessionAbandoned, SessionCreated, SessionRewound
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import END, Log
from reprise.events.text import shorten
from reprise.projections.session import apply, fold
from reprise.tools.travel.execute.causes import causes
from reprise.tools.travel.execute.player import Player
from reprise.tools.travel.execute.stage import Stage
from reprise.tools.travel.execute.work import Cell, Job, cells_of

ACTIVITY = CellStarted | HostAnswered | JobStarted  # after each, something may be writing


@dataclass
class Rerun:
    cells: int = 0
    divergences: list[Divergence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Walk:
    def __init__(self, log: Log, records: list[Record], stage: Stage) -> None:
        self.log, self.records, self.stage, self.scratch = log, records, stage, stage.scratch
        notes = [f"file {path} was not captured: {why}" for path, why in self.scratch.files.skipped.items()]
        self.rerun, self.cells = Rerun(notes=notes + stage.lent.notes), cells_of(records)
        self.players: dict[str, Player] = {}
        self.last_use = {
            r.session: r.id for r in records if isinstance(r.event, CellFinished | HostAnswered | HostRead)
        }
        self.never_ran = {r.event.job for r in records if isinstance(r.event, JobFinished) and r.event.unchanged}
        self.jobs: dict[int, Job] = {}  # the running ones
        self.unchecked: list[Cell | Job] = []  # those that have run since the files were last compared

    async def run(self, upto: int, keep_going: bool) -> Rerun:
        async with trio.open_nursery() as self.tasks:
            for record in self.records:
                if record.id > upto or (self.rerun.divergences and not keep_going):
                    break
                await self.step(record, player := self.player(record))
                if record.id >= self.last_use.get(record.session, 0) and player.kernel and not player.running:
                    self.last_use[record.session] = END
                    if not await player.kernel.busy():
                        await player.close()
            self.tasks.cancel_scope.cancel()
        if self.unchecked and not self.rerun.divergences:
            self.rerun.notes.append("the last changes to files are not compared: other work was still running")
        return self.rerun

    def player(self, record: Record) -> Player:
        """The record's session, with its state brought up to that record."""
        if isinstance(record.event, SessionCreated | SessionRewound):
            state = fold(lineage(self.log, record.session, upto=record.id))
            assert state
            self.players.setdefault(record.session, Player(self.log, state, self.stage)).state = state
        else:
            apply(self.players[record.session].state, record)
        return self.players[record.session]

    async def step(self, record: Record, player: Player) -> None:
        match event := record.event:
            case KernelStarted() if not player.running:
                await player.start(event.seed)
                if player.cell.kernel_at == record.id:
                    await player.launch(self.tasks)
            case CellStarted():
                player.cell = self.cells[record.id]
                player.cell.overlapped |= bool(self.jobs)
                await self.catch_up(record)
                if not player.cell.kernel_at:
                    await player.launch(self.tasks)
            case HostCalled():
                await player.match(event.ticket, event.call.tag(), event.call)
            case HostRead():
                await player.match(event.ticket, event.name, None)
                player.answer(event.ticket, event.value, event.error)
            case HostAnswered():
                player.answer(event.ticket, event.value, event.error)
            case HostCallCancelled():
                player.tickets.pop(event.ticket, None)
            case CellFinished() if player.cell.launched:
                await self.compare(record, event, player)
            case JobStarted() if record.id not in self.never_ran:
                # The checkpoint after a job can have the job's start as its moment.
                await self.catch_up(replace(record, id=record.id - 1))
                self.jobs[record.id] = await player.start_job(event, record.time, self.tasks)
                for other in self.players.values():
                    other.cell.overlapped |= other.running
            case JobFinished() if event.job in self.jobs:
                await self.compare_job(record, event)
            case SessionRewound() | SessionAbandoned():
                await player.close()
                if self.scratch.settle(record):  # an ignore file that this puts back may bring more to light
                    self.scratch.settle(record)
                self.unchecked = []

    async def catch_up(self, record: Record) -> None:
        self.scratch.catch_up(record, started=True)
        if self.still():
            await self.stage.follow_refs()

    def writing(self) -> bool:
        """A cell that awaits an answer writes nothing. A server may never end, so it is not waited for."""
        cells = (player.running and not player.tickets for player in self.players.values())
        return any(cells) or any(job.started.wait for job in self.jobs.values())

    def still(self) -> bool:
        """Whether nothing is half done, not even a cell that waits."""
        return not self.writing() and not any(player.running for player in self.players.values())

    def settled(self, record: Record, cell: Cell) -> bool:
        """Whether the checkpoint after this cell can hold no half of another's work."""
        start, end = (bisect.bisect(self.records, id, key=lambda r: r.id) for id in (record.id, cell.saved_at))
        return not self.writing() and not any(
            isinstance(later.event, JobStarted if later.session == record.session else ACTIVITY)
            for later in self.records[start:end]
        )

    def check_files(self, record: Record, last: Cell | Job) -> list[str]:
        diffs, work, self.unchecked = self.scratch.settle(record), self.unchecked, []
        last.overlapped |= bool(diffs) and len(work) > 1
        return diffs if all(each.whole for each in work) else []

    def report(self, record: Record, code: str, overlapped: bool, faults: list[str]) -> None:
        possible = causes("\n".join([code, *faults]), overlapped, self.stage.doubtful)
        lines = ["> " + shorten(code, 600).replace("\n", "\n> "), *faults, *(f"likely cause: {c}" for c in possible)]
        self.rerun.divergences.append(Divergence(record.id + self.log.offset, record.session, "\n".join(lines)))

    async def compare_job(self, record: Record, recorded: JobFinished) -> None:
        self.unchecked.append(job := self.jobs.pop(recorded.job))
        faults = await job.finish(recorded, record.time)
        if self.still():
            faults += self.check_files(record, job)
        if faults:
            self.report(record, job.started.command, job.overlapped, faults)

    async def compare(self, record: Record, recorded: CellFinished, player: Player) -> None:
        self.unchecked.append(cell := player.cell)
        result = await player.finish()
        # With no record of its variables, the daemon may have left before it saved the cell's files.
        comparable = self.settled(record, cell) and (cell.saved or not cell.whole)
        files = self.check_files(record, cell) if comparable else []
        if not cell.whole:
            self.rerun.notes.append(f"event {record.id + self.log.offset} is not compared: {recorded.status} cell")
            if cell.saved and player.kernel and player.kernel.alive:
                await player.restore(cell.saved)
            return
        self.rerun.cells += 1
        if faults := player.differences(recorded, result) + files:
            overlapped = cell.overlapped or any([await p.kernel.busy() for p in self.players.values() if p.kernel])
            self.report(record, cell.code, overlapped, faults)

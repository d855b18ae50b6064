"""Running a tree's cells again, in the recorded order, to find the first whose output or files differ."""

import bisect
import math
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import trio
import zmq

from reprise.actors.daemon import OPEN_FILES, socket_folder
from reprise.actors.supervisor import first_cause
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.kernel import (
    CellFinished,
    CellStarted,
    HostAnswered,
    HostCallCancelled,
    HostCalled,
    HostRead,
    KernelStarted,
    VariablesSaved,
)
from reprise.events.lineage import lineage
from reprise.events.log import END, Log
from reprise.events.record import Record
from reprise.events.session import SessionAbandoned, SessionCreated, SessionRewound
from reprise.events.text import shorten
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.launcher import Launcher, open_launcher
from reprise.kernel_bridge.sandbox.host import available
from reprise.projections.session import apply, begin, fold
from reprise.tools import sessions
from reprise.tools.settings import home_settings
from reprise.tools.travel.execute_kernel import Cell, Job, Player
from reprise.tools.travel.execute_stage import Stage
from reprise.tools.travel.replay import Divergence

ACTIVITY = CellStarted | HostAnswered | JobStarted  # after each, something may be writing
OVERLAPPED = "This overlapped with other cells or background work, so timing may be the cause."


@dataclass
class Rerun:
    cells: int = 0
    divergences: list[Divergence] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _cells(records: list[Record]) -> dict[int, Cell]:
    """Each cell, with what the log says of it only later."""
    cells: dict[int, Cell] = {}
    running: dict[str, Record] = {}
    for record in records:
        event, start = record.event, running.get(record.session)
        if isinstance(event, CellStarted):
            cells[record.id], running[record.session] = Cell(record.id, event.code), record
            for other in running.values() if len(running) > 1 else ():
                cells[other.id].overlapped = True
        elif isinstance(event, KernelStarted) and start:
            cells[start.id].kernel_at = record.id
        elif isinstance(event, CellFinished) and start:
            cells[start.id].end, cells[start.id].took_s = event, max(0.0, record.time - start.time)
            del running[record.session]
        elif isinstance(event, VariablesSaved) and event.cell in cells:
            cells[event.cell].saved, cells[event.cell].saved_at = event, record.id
    return cells


class Walk:
    def __init__(
        self, log: Log, records: list[Record], stage: Stage, launcher: Launcher, environ: Mapping[str, str], into: Rerun
    ) -> None:
        self.log, self.records, self.stage, self.launcher, self.environ = log, records, stage, launcher, environ
        self.rerun, self.cells, self.players = into, _cells(records), dict[str, Player]()
        self.last_use = {
            r.session: r.id for r in records if isinstance(r.event, CellFinished | HostAnswered | HostRead)
        }
        self.job_ends = {r.event.job: r for r in records if isinstance(r.event, JobFinished)}
        self.jobs: dict[int, Job] = {}  # the running ones
        self.unchecked: list[Cell | Job] = []  # those that have run since the files were last compared

    async def run(self, upto: int, keep_going: bool) -> None:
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

    def player(self, record: Record) -> Player:
        """The record's session, with its state brought up to that record."""
        if isinstance(event := record.event, SessionCreated):
            origin = event.origin
            past = origin and fold(lineage(self.log.archive(origin.archive), origin.session, upto=origin.at))
            self.players[record.session] = Player(
                self.log, past or begin(record), self.stage, self.launcher, self.environ
            )
        player = self.players[record.session]
        if isinstance(event, SessionRewound):
            player.state = fold(lineage(self.log, record.session, upto=record.id)) or player.state
        else:
            apply(player.state, record)
        return player

    async def step(self, record: Record, player: Player) -> None:
        match event := record.event:
            case KernelStarted() if not player.running:
                await player.start(event.seed)
                if player.cell.kernel_at == record.id:
                    await player.launch(self.tasks)
            case CellStarted():
                player.cell = self.cells[record.id]
                player.cell.overlapped |= bool(self.jobs)
                self.stage.catch_up(0, record.time)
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
            case JobStarted() if not getattr(getattr(self.job_ends.get(record.id), "event", None), "unchanged", False):
                self.stage.catch_up(0, record.time)
                self.jobs[record.id] = await player.start_job(event, record.time, self.tasks)
                for other in self.players.values():
                    other.cell.overlapped |= other.running
            case JobFinished() if event.job in self.jobs:
                await self.compare_job(record, event)
            case SessionRewound() | SessionAbandoned():
                await player.close()
                self.stage.settle(record.id)
                self.unchecked = []

    def writing(self) -> bool:
        """A cell that awaits an answer writes nothing. A server may never end, so it is not waited for."""
        cells = (player.running and not player.tickets for player in self.players.values())
        return any(cells) or any(job.started.wait for job in self.jobs.values())

    def check_files(self, record: Record, last: Cell | Job) -> list[str]:
        diffs = self.stage.settle(record.id) * all(work.whole for work in self.unchecked)
        last.overlapped |= bool(diffs) and len(self.unchecked) > 1
        self.unchecked = []
        return diffs

    def report(self, record: Record, code: str, overlapped: bool, faults: list[str]) -> None:
        lines = [OVERLAPPED * overlapped, "> " + shorten(code, 600).replace("\n", "\n> "), *faults]
        self.rerun.divergences.append(
            Divergence(record.id + self.log.offset, record.session, "\n".join(filter(None, lines)))
        )

    async def compare_job(self, record: Record, recorded: JobFinished) -> None:
        self.unchecked.append(job := self.jobs.pop(recorded.job))
        code = await job.finish(recorded, record.time)
        faults = [f"it exited with {code}, not with {recorded.code}"] * (job.whole and code != recorded.code)
        # Beside a running cell, the job's checkpoint may hold any part of that cell's work.
        if not (self.writing() or any(player.running for player in self.players.values())):
            faults += self.check_files(record, job)
        if faults:
            self.report(record, job.started.command, job.overlapped, faults)

    def settled(self, record: Record, cell: Cell) -> bool:
        """Whether the checkpoint after this cell can hold no half of another's work."""
        if self.writing():
            return False
        for position in range(bisect.bisect(self.records, record.id, key=lambda r: r.id), len(self.records)):
            if (later := self.records[position]).id >= cell.saved_at:
                break
            if isinstance(later.event, ACTIVITY if later.session != record.session else JobStarted):
                return False
        return True

    async def compare(self, record: Record, recorded: CellFinished, player: Player) -> None:
        cell, stage, result = player.cell, self.stage, await player.finish()
        self.unchecked.append(cell)
        files: list[str] = []
        # With no record of its variables, the daemon may have left before it saved the cell's files.
        if self.settled(record, cell) and (cell.saved or not cell.whole):
            files = self.check_files(record, cell)
        if not cell.whole:
            self.rerun.notes.append(f"event {record.id + self.log.offset} is not compared: {recorded.status} cell")
            if cell.saved and player.kernel and player.kernel.alive:
                await player.restore(cell.saved)
            return
        self.rerun.cells += 1
        old, new = recorded.output, player.redacted(result.output)
        if recorded.whole and (whole := stage.store.path(recorded.whole)).exists():
            old = whole.read_text("utf-8", "replace")
        elif recorded.whole:
            old, new = (text[: player.state.config.output_chars // 4].rpartition("\n")[0] for text in (old, new))
        faults = [
            *dict.fromkeys(cell.faults),
            f"it ended as {result.status}, not as {recorded.status}" * (result.status != recorded.status),
            f"it showed {len(result.images)} image(s), not {len(recorded.images)}"
            * (len(result.images) != len(recorded.images)),
            stage.noise.diff("output", old, new, cell.code),
            *files,
        ]
        if any(faults):
            overlapped = cell.overlapped or any([await p.kernel.busy() for p in self.players.values() if p.kernel])
            self.report(record, cell.code, overlapped, faults)


async def _backend(preferred: list[str], environ: Mapping[str, str]) -> str:
    reasons = await available(environ)
    for name in (*preferred, *reasons):
        if reasons.get(name) == "":
            return name
    raise RepriseError("cells run again only in a sandbox, and none works here: `reprise doctor` says why")


def execute_tree(home: Home, source: Home, log: Log, tree: str, upto: int = END, keep_going: bool = False) -> Rerun:
    """`home` is the user's, and `source` the one that holds the tree. Call it only once the plain replay has passed."""
    log, rerun, environ = log.archive(tree), Rerun(), sessions.environment(home)
    records, own = list(log.tree(tree)), source.folder == home.folder and not log.imported
    if not any(isinstance(record.event, CellFinished) for record in records):
        return rerun
    created = records[0].event
    assert isinstance(created, SessionCreated)
    recorded = [r.event.sandbox for r in records if own and isinstance(r.event, KernelStarted)]
    rights = created.config.rights

    async def run(folder: Path) -> None:
        stage = Stage(folder, source, tree, records, rights.workspace, own)
        backend = await _backend([*recorded[:1], home_settings(home)["sandbox"]], environ)
        with socket_folder(stage.home) as sockets, zmq.Context() as context:
            context.set(zmq.MAX_SOCKETS, OPEN_FILES)
            # What a run downloaded cannot be made again, so it is lent.
            online = rights.allow_net or rights.allow_hosts or rights.sandbox == "off"
            made = (math.inf if online else records[0].time), records[-1].time
            rerun.notes += stage.build(backend, [sockets, *filter(Path.exists, [home.folder])], made)
            try:
                async with open_launcher(context, sockets) as launcher:
                    await Walk(log, records, stage, launcher, environ, rerun).run(upto - log.offset, keep_going)
            finally:
                for sandbox in stage.sandboxes.values():
                    await sandbox.aclose()

    with disk.reporting("run the cells again"), tempfile.TemporaryDirectory(prefix="reprise-") as folder:
        try:
            trio.run(run, Path(folder).resolve())
        except BaseExceptionGroup as group:
            raise first_cause(group) from None
    return rerun

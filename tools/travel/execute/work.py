"""A cell or a job in a second run: what the record says of it, and how it is going now."""

from dataclasses import dataclass, field

import trio

from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.kernel import CellFinished, CellStarted, KernelStarted, VariablesSaved
from reprise.events.record import Record
from reprise.kernel_bridge.kernel import CellResult

KILLED = 137  # the exit code of a gate that ran out of time


def patience_s(took_s: float) -> float:
    """How long to wait for what once took that long. This machine may be slower."""
    return 30 + 10 * max(0.0, took_s)


@dataclass
class Job:
    started: JobStarted
    started_at: float
    scope: trio.CancelScope = field(default_factory=trio.CancelScope)
    ended: trio.Event = field(default_factory=trio.Event)
    code: int | None = None
    whole: bool = False
    overlapped: bool = False

    async def finish(self, recorded: JobFinished, at: float) -> list[str]:
        self.whole = recorded.code not in (None, KILLED)
        with trio.move_on_after(patience_s(at - self.started_at) if self.whole else 0):
            await self.ended.wait()
        self.scope.cancel()
        await self.ended.wait()
        differs = self.whole and self.code != recorded.code
        return [f"it exited with {self.code}, not with {recorded.code}"] if differs else []


@dataclass
class Cell:
    id: int
    code: str
    end: CellFinished | None = None  # as recorded
    took_s: float = 0.0
    kernel_at: int = 0  # the event that started a kernel for it
    saved: VariablesSaved | None = None
    saved_at: int = 0
    overlapped: bool = False
    launched: bool = False
    result: CellResult | None = None
    faults: list[str] = field(default_factory=list)

    @property
    def whole(self) -> bool:
        """Whether it ran to its end. Where any other stopped cannot be repeated."""
        return bool(self.end and self.end.status in ("ok", "error"))


def cells_of(records: list[Record]) -> dict[int, Cell]:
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

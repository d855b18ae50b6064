"""A tree's events on one clock, which stands still while no agent is at work."""

from collections import defaultdict
from collections.abc import Iterable

from markupsafe import Markup

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.learning import ChangeReported
from reprise.events.model import ModelFailed, ModelReplied, ModelRequested, SpendCharged, Usage
from reprise.events.record import Record
from reprise.events.session import BUSY, SessionRewound, SessionSetAside, SessionSuspended, StatusChanged
from reprise.events.views import SessionRow
from reprise.tools.report.page import Series, count, dollars, duration, line_plot
from reprise.tools.report.replies import prompt_tokens

Points = list[tuple[float, float]]


class Timeline:
    def __init__(self, records: Iterable[Record]) -> None:
        self.now_s = 0.0
        self.bars: dict[tuple[str, str], Points] = defaultdict(list)  # by session and kind: start and end
        self.marks: dict[str, dict[str, float]] = defaultdict(dict)  # by session and anchor
        self.context: dict[str, Points] = defaultdict(list)  # by session
        self.cost: Points = [(0, 0)]
        self.tokens: Points = [(0, 0)]
        self.unpriced = False
        self._begun: dict[int, float] = {}  # by cell or call
        self._busy: set[str] = set()
        previous = 0.0
        for record in records:
            if self._busy:
                self.now_s += max(0, record.time - previous)
            previous = record.time
            self._add(record)

    def _add(self, record: Record) -> None:
        session = record.session
        event = record.event
        match event:
            case StatusChanged() if event.status in BUSY:
                self._busy.add(session)
            case StatusChanged() | SessionSuspended() | SessionSetAside():
                self._busy.discard(session)
            case ModelRequested():
                self._begun[event.call] = self.now_s
            case CellStarted():
                self._begun[record.id] = self.now_s
            case CellFinished(status="ok"):
                self._end_bar(session, "cell", event.cell)
            case CellFinished():
                self._end_bar(session, "failed", event.cell)
            case ModelReplied():
                self._end_bar(session, "model", event.call)
                self._spend(event.usage)
                if event.purpose == "turn":
                    self.context[session].append((self.now_s, prompt_tokens(event.usage)))
            case ModelFailed():
                self._end_bar(session, "failed", event.call)
                self._spend(event.usage)
            case SpendCharged():
                self._spend(event.usage)
            case ChangeReported():
                self.marks[session].setdefault(f"c{event.change}", self.now_s)
            case SessionRewound():
                self.marks[session][f"e{record.id}"] = self.now_s

    def _end_bar(self, session: str, kind: str, work: int) -> None:
        start_s = self._begun.pop(work, self.now_s)
        self.bars[session, kind].append((start_s, self.now_s))

    def _spend(self, usage: Usage) -> None:
        if usage.cost is None and usage.tokens > 0:
            self.unpriced = True
        self._step_up(self.cost, usage.cost or 0)
        self._step_up(self.tokens, usage.tokens)

    def _step_up(self, points: Points, amount: float) -> None:
        total = _total(points)
        points.append((self.now_s, total))
        points.append((self.now_s, total + amount))

    def percent(self, time_s: float) -> float:
        """A time as a share of the whole."""
        return round(100 * time_s / (self.now_s or 1), 2)

    def plots(self, rows: list[SessionRow]) -> dict[str, Markup]:
        """The plots of spend and of context, by title."""
        return dict([self._spend_plot(), self._context_plot(rows)])

    def _spend_plot(self) -> tuple[str, Markup]:
        if _total(self.cost):
            title = "Cost of the whole tree"
            return title, line_plot(title, [Series("cost", self.cost)], duration, dollars, self.now_s)
        title = "Tokens of the whole tree (no price is known)"
        return title, line_plot(title, [Series("tokens", self.tokens)], duration, count, self.now_s)

    def _context_plot(self, rows: list[SessionRow]) -> tuple[str, Markup]:
        title = "Tokens in context"
        if len(rows) > 1:
            title += " (sub-agents in grey)"
        lines = []
        for row in reversed(rows):  # so that the root lies on top
            look = "first"
            if row.parent:
                look = "faint"
            lines.append(Series(row.name, self.context[row.id], look))
        return title, line_plot(title, lines, duration, count, self.now_s)


def _total(points: Points) -> float:
    """The height that a line of running totals has reached."""
    _, total = points[-1]
    return total

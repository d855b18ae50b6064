"""A tree's events on one clock, which stands still while no agent is at work."""

from collections import defaultdict
from collections.abc import Iterable

from markupsafe import Markup

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.learning import ChangeReported
from reprise.events.model import ModelFailed, ModelReplied, ModelRequested, SpendCharged
from reprise.events.record import Record
from reprise.events.session import BUSY, SessionRewound, SessionSetAside, SessionSuspended, StatusChanged
from reprise.events.views import SessionRow
from reprise.tools.report.page import Series, count, dollars, duration, line_plot

Points = list[tuple[float, float]]


class Timeline:
    def __init__(self, records: Iterable[Record]) -> None:
        self.now_s = 0.0
        self.bars: dict[tuple[str, str], Points] = defaultdict(list)  # by session and kind: start and end
        self.marks: dict[str, dict[str, float]] = defaultdict(dict)  # by session and anchor
        self.context: dict[str, Points] = defaultdict(list)
        self.cost: Points = [(0, 0)]
        self.tokens: Points = [(0, 0)]
        self.unpriced = False
        self._begun: dict[int, float] = {}
        self._busy: set[str] = set()
        last = 0.0
        for record in records:
            self.now_s += max(0, record.time - last) if self._busy else 0
            last = record.time
            self._add(record)

    def _add(self, record: Record) -> None:
        session, now_s = record.session, self.now_s
        match event := record.event:
            case StatusChanged() if event.status in BUSY:
                self._busy.add(session)
            case StatusChanged() | SessionSuspended() | SessionSetAside():
                self._busy.discard(session)
            case ModelRequested():
                self._begun[event.call] = now_s
            case CellStarted():
                self._begun[record.id] = now_s
            case CellFinished():
                kind = "cell" if event.status == "ok" else "failed"
                self.bars[session, kind].append((self._begun.pop(event.cell, now_s), now_s))
            case ModelReplied() | ModelFailed():
                kind = "model" if isinstance(event, ModelReplied) else "failed"
                self.bars[session, kind].append((self._begun.pop(event.call, now_s), now_s))
            case ChangeReported():
                self.marks[session].setdefault(f"c{event.change}", now_s)
            case SessionRewound():
                self.marks[session][f"e{record.id}"] = now_s
        if isinstance(event, ModelReplied | ModelFailed | SpendCharged):
            usage = event.usage
            self.unpriced |= usage.cost is None and usage.tokens > 0
            for points, amount in ((self.cost, usage.cost or 0), (self.tokens, usage.tokens)):
                points += [(now_s, points[-1][1]), (now_s, points[-1][1] + amount)]
            if isinstance(event, ModelReplied) and event.purpose == "turn":
                self.context[session].append((now_s, usage.input + usage.cache_write + usage.cache_read))

    def percent(self, time_s: float) -> float:
        return round(100 * time_s / (self.now_s or 1), 2)

    def plots(self, rows: list[SessionRow]) -> dict[str, Markup]:
        contexts = [Series(row.name, self.context[row.id], "faint" if row.parent else "first") for row in rows[::-1]]
        spend = (
            ("Cost of the whole tree", [Series("cost", self.cost)], dollars)
            if self.cost[-1][1]
            else ("Tokens of the whole tree (no price is known)", [Series("tokens", self.tokens)], count)
        )
        context = ("Tokens in context" + " (sub-agents in grey)" * (len(rows) > 1), contexts, count)
        return {title: line_plot(title, lines, duration, label, self.now_s) for title, lines, label in (spend, context)}

"""Reading one session for the chat: its past a page at a time, what is new, and its status. Never on the UI's thread."""

import contextlib
import itertools
import time
from collections.abc import Iterator

from rich.text import Text

from reprise.events.autonomy import GoalPaused, GoalSet
from reprise.events.config import Config
from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.model import ModelFailed, ModelReplied, ModelRequested
from reprise.events.record import Record
from reprise.events.session import BranchStarted, TurnEnded
from reprise.events.storage import queries
from reprise.events.storage.lineage import spans
from reprise.events.text.units import format_duration
from reprise.events.views import Live
from reprise.projections.ledger import HANDLERS, Ledger
from reprise.tools.client import following, sessions
from reprise.tools.client.connection import Client, DaemonGone
from reprise.tools.ui import blocks

PAGE = 40
DOING = {"turn": "thinking", "compact": "compacting", "refine": "refining", "review": "reviewing a change"}


def setup_line(config: Config, *gauges: str) -> Text:
    rights, model = config.rights, "scripted model" if config.script else f"{config.model} {config.effort}"
    paths = rights.allow_read + rights.allow_write
    extras = {"read-only": rights.read_only, "+net": rights.allow_net, "+gpu": rights.allow_gpu}
    extras |= {"+hosts": bool(rights.allow_hosts), "+paths": bool(paths)}
    box = Text(" ".join(["sandboxed", *filter(extras.get, extras)]), "green")
    box = Text("sandbox OFF", "bold red") if rights.sandbox == "off" else box
    return Text(" · ").join([box, *(blocks.one_line(part) for part in (model, *gauges) if part)])


class Feed:
    def __init__(self, client: Client, session: str) -> None:
        self.client, self.row = client, client.log.find(session)
        self.log = client.log.archive(self.row.tree)
        self.after, self.past = self.log.last_id(), filter(None, map(blocks.of, self._backwards()))
        self.ledger, self.counted, self.goal = Ledger(), 0, ""
        self.busy, self.rewound, self.streaming, self.live = False, False, Live(), list[blocks.Block]()

    def _backwards(self) -> Iterator[Record]:
        """No query stays open between pages."""
        for log, session, after, last in reversed(spans(self.log, self.row.id, self.after)):
            while page := log.latest(session, 200, after, last):
                yield from page
                last = page[-1].id - 1

    def earlier(self) -> list[blocks.Block]:
        return list(itertools.islice(self.past, PAGE))[::-1]

    def news(self) -> list[blocks.Block]:
        live, last = Live(), self.after
        with contextlib.suppress(DaemonGone):  # the status says so
            live = following.live(self.client, self.row.id) if self.busy else live
        self.after = self.log.last_id()
        records = list(self.log.stream(self.row.id, last, self.after))
        self.rewound = any(isinstance(record.event, BranchStarted) for record in records)
        ended = self.log.last(self.row.id, CellFinished, ModelFailed, ModelReplied, upto=self.after)
        replied = not live.output and ended and ended.id > live.event
        if replied or any(isinstance(record.event, CellFinished) for record in records):
            live = Live()  # the log has it by now
        if live != self.streaming:
            self.streaming, self.live = live, blocks.of_live(live)
        return list(filter(None, map(blocks.of, records)))

    def _gauges(self, config: Config) -> Iterator[str]:
        for reply in [queries.last_turn_reply(self.log, self.row.id)]:
            if reply:
                used, window = reply.usage.tokens + reply.usage.cache_read, config.context_window or reply.window
                yield f"context {used / window:.0%}" if window else f"context {used:,}"
        spent, limits = (account := self.ledger.accounts[self.row.tree]).spent, account.limits
        if limits.tokens or spent.unpriced_tokens:
            yield f"{spent.tokens:,}" + (f" of {limits.tokens:,}" if limits.tokens else "") + " tokens"
        if spent.cost or not spent.unpriced_tokens:
            yield f"${spent.cost:.2f}" + (f" of ${limits.cost:g}" if limits.cost else "")

    def status(self) -> tuple[Text, Text]:
        """What the session is doing, and how it is set up."""
        log, row = self.log, self.log.find(self.row.id)
        for record in log.tree(row.tree, self.counted, self.after, HANDLERS):
            self.ledger.apply(record)
        moved = log.last(row.id, GoalSet, GoalPaused, *[TurnEnded] * bool(self.goal))
        if not self.counted or (moved and moved.id > self.counted):
            goal = sessions.goal_of(log, row.id)
            self.goal = goal.text and f" · goal{' (paused)' * goal.paused}: {goal.text}"
        self.counted, working = self.after, sum(other.busy for other in log.sessions(parent=row.id))
        self.busy, state = bool(row.busy or working) and self.client.held(), row.status
        if self.busy:
            step = log.last(row.id, ModelRequested, CellStarted)
            if step and row.status == "running":
                kind = step.event.purpose if isinstance(step.event, ModelRequested) else "cell"
                state = f"{DOING.get(kind, 'running a cell')} {format_duration(max(0, int(time.time() - step.time)))}"
            state += f", {working} sub-agent(s) at work" * bool(working) + " (esc stops)"
        elif row.busy or state == "suspended":
            state = "suspended: /continue goes on"
        doing = blocks.one_line(row.name, "bold"), Text(f" · {state}", "yellow" if self.busy else "dim")
        config = log.config(row.id)
        return Text.assemble(*doing, " ", blocks.one_line(self.goal, "cyan")), setup_line(config, *self._gauges(config))

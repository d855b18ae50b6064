"""The timeline: step through a session's events, see the state at each, and fork or rewind there."""

import textwrap
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual.binding import Binding

from reprise.events.kernel import CellFinished, CellStarted
from reprise.tools.client import timeline
from reprise.tools.client.connection import Client
from reprise.tools.client.timeline import LATEST, TimelineEvent
from reprise.tools.progress import describe
from reprise.tools.ui import travel
from reprise.tools.ui.base import BaseUi
from reprise.tools.ui.browser import Browser, Item, Listing
from reprise.tools.ui.texts import one_line, plain, python

REACH = 800  # events that are read on each side of the chosen one
EDGE_ITEMS = 20  # with the cursor this near to an end of the list, it is read again around the cursor
MAX_ENTRIES = 500
MAX_MESSAGES = 12
STYLES = {"message_received": "bold cyan", "cell_started": "blue", "turn_ended": "magenta", "branch_started": "yellow"}


def _event_side(client: Client, event: int) -> list[Text]:
    start, end = timeline.extent_of(client, event)
    parts = []
    if isinstance(start.event, CellStarted):
        parts += [python(start.event.code), Text()]
    if not isinstance(end.event, CellStarted):
        parts.append(plain(textwrap.dedent(describe(end, None))))
    return parts


def _request_side(client: Client, event: int) -> list[Text]:
    request = timeline.request_before(client, event, MAX_MESSAGES)
    if request is None:
        return [Text("No request had been sent yet.", "dim")]
    head = f"{request.total:,} message(s), newest first. In full: reprise show {request.event} --request"
    parts = [Text(head, "dim")]
    for message in request.newest:
        parts.append(Text(message.role, "bold cyan"))
        parts.append(plain("\n".join(message.texts)))
    return parts


def _files_side(client: Client, event: int) -> list[Text]:
    changes = timeline.file_changes(client, event)
    return [
        Text("Changes in this step", "bold"),
        plain(changes.in_step or "none"),
        Text("\nChanges before it", "bold"),
        plain(changes.before or "none"),
    ]


def _harness_side(client: Client, event: int) -> list[Text]:
    entries = timeline.harness_at(client, event)
    parts = [Text(f"{len(entries):,} in the harness at this event", "bold")]
    for entry in entries[:MAX_ENTRIES]:
        parts.append(one_line(f"{entry.kind} {entry.name}: {entry.content}"))
    return parts


class Side(NamedTuple):
    name: str
    read: Callable[[Client, int], list[Text]]


SIDES = (
    Side("Event", _event_side),
    Side("Request", _request_side),
    Side("Files", _files_side),
    Side("Harness", _harness_side),
)


def _item(found: TimelineEvent) -> Item | None:
    """Return an event's line, or None for bookkeeping."""
    record = found.record
    text = describe(record, None)
    style = STYLES.get(record.event.tag(), "")
    if isinstance(record.event, CellFinished):
        text = text or "(no output)"
        if record.event.status != "ok":
            style = "red"
    if not text:
        return None
    if found.abandoned:
        style = "dim strike"
    line = Text.assemble((f"{record.id:>5}  ", "dim"), one_line(text, style))
    return Item(str(record.id), line)


class Timeline(Browser):
    NAME = "Timeline"
    BINDINGS = [
        Binding("left", "turn(-1)", show=False, priority=True),
        Binding("right", "turn(1)", "details", key_display="←→", priority=True),
        Binding("r", "rewind", "rewind here"),
        Binding("f", "fork", "fork here"),
        Binding("home", "jump(1)", show=False, priority=True),
        Binding("end", f"jump({LATEST})", show=False, priority=True),
    ]

    def __init__(self, ui: BaseUi, at: int | None) -> None:
        super().__init__(ui)
        self._side = 0
        self._centre = at or LATEST
        self.wanted = str(self._centre)

    def listing(self, client: Client) -> Listing:
        row = client.log.find(self.ui.current.id)
        chosen = self.chosen
        edges = self.shown[:EDGE_ITEMS] + self.shown[-EDGE_ITEMS:]
        if any(item.id == chosen for item in edges):
            self._centre = int(chosen)
        items = []
        for found in timeline.events_around(client, row, self._centre, REACH):
            if item := _item(found):
                items.append(item)
        return Listing(row.name, items)

    def place_of(self, wanted: str) -> int | None:
        """Return the place of that event, or of the last one before it that is listed."""
        event = int(wanted or LATEST)
        reached = [item for item in self.shown if int(item.id or 0) <= event]
        return max(0, len(reached) - 1)

    def detail(self, client: Client, id: str) -> Text:
        shown = SIDES[self._side]
        tabs = Text()
        for side in SIDES:
            tabs.append(f" {side.name} ", "reverse" if side is shown else "dim")
        return Text("\n").join([tabs, *shown.read(client, int(id))])

    def action_turn(self, by: int) -> None:
        self._side = (self._side + by) % len(SIDES)
        self.reload_detail()

    def action_jump(self, event: int) -> None:
        self._centre = event
        self.wanted = str(event)
        self.reload()

    def action_rewind(self) -> None:
        if self.chosen and not self.wanted:
            self.ui.attempt(partial(travel.rewind, self.ui, int(self.chosen)))

    def action_fork(self) -> None:
        if self.chosen and not self.wanted:
            self.ui.attempt(partial(travel.fork, self.ui, int(self.chosen)))

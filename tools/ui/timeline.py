"""The timeline: step through a session's events, see the state at each, and fork or rewind there."""

import json
import os
import textwrap
from functools import partial

from rich.text import Text
from textual.binding import Binding

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.model import ModelRequested
from reprise.events.record import Record
from reprise.events.storage.lineage import spans
from reprise.events.storage.log import END
from reprise.tools.client.connection import Client
from reprise.tools.progress import describe
from reprise.tools.ui.app import Ui
from reprise.tools.ui.blocks import one_line, plain, python
from reprise.tools.ui.browser import Ask, Browser, Items

REACH = 800  # events that are read on each side of the chosen one
TABS = ("Event", "Request", "Files", "Harness")
STYLES = {"message_received": "bold cyan", "cell_started": "blue", "turn_ended": "magenta", "branch_started": "yellow"}


async def travel(ui: Ui, how: str, event: int) -> None:
    row = await ui.read(lambda client: client.log.find(ui.chat.session))
    if how == "rewind":
        preview = await ui.command("rewind", row.id, "--to", event, "--dry-run")
        if await ui.push_screen_wait(Ask(f"Rewind to event {event}?\n\n{preview}")):
            undo = (await ui.command("rewind", row.id, "--to", event, "--yes")).split()[-1]
            ui.chat.open(row.tree, f"undo with: /rewind {undo}")
    elif into := await ui.push_screen_wait(Ask("Fork into this new folder:", f"{row.workspace}-{event or 'fork'}")):
        said = await ui.command("fork", row.id, f"--into={os.path.expanduser(into)}", *["--at", event] * bool(event))
        ui.chat.open(said.split()[0], said.partition("\n")[2].rpartition(": reprise run")[0])


def state(client: Client, record: Record, tab: str) -> list[Text]:
    from reprise.actors.travel.moments import Moment
    from reprise.kernel_bridge.files.checkpoints import Checkpoints

    log, start, end = client.log, record, record  # of a cell
    if isinstance(record.event, CellStarted | CellFinished):
        start = log.last(record.session, CellStarted, upto=record.id) or record
        ends = iter(log.earliest(record.session, 1, start.id, [CellFinished]))
        end = next(iter(list(ends)), record)
    if tab == "Event":
        code = [python(start.event.code), Text()] if isinstance(start.event, CellStarted) else []
        return code if code and end == start else [*code, plain(textwrap.dedent(describe(end, None)))]
    if tab == "Files":
        trees = [Moment.of(log, id).files().checkpoint for id in (log.find(record.session).first, start.id, end.id)]
        earlier, step = (plain(Checkpoints(client.home.checkpoints).patch(*trees[n : n + 2]) or "none") for n in (0, 1))
        return [Text("Changes in this step", "bold"), step, Text("\nChanges before it", "bold"), earlier]
    if tab == "Harness":
        entries = sorted(Moment.of(log, record.id).harness().items())
        lines = [one_line(f"{' '.join(key)}: {entry.content}") for key, entry in entries[:500]]
        return [Text(f"{len(entries):,} in the harness at this event", "bold"), *lines]
    sent = log.last(record.session, ModelRequested, upto=record.id)
    if not (sent and isinstance(sent.event, ModelRequested)):
        return [Text("No request had been sent yet.", "dim")]
    request = Moment.of(log, sent.id).state().request(sent.event)
    messages = request.messages[: request.count] + request.tail  # as logged: a body's shape depends on its API
    parts = [Text(f"{len(messages):,} message(s), newest first. In full: reprise show {sent.id} --request", "dim")]
    for message in map(json.loads, messages[:-13:-1]):
        leaves = [leaf for block in message["content"] for leaf in block.get("content", [block])]
        texts = [leaf.get("text") or leaf.get("input", {}).get("code") or f"[{leaf['type']}]" for leaf in leaves]
        parts += [Text(message["role"], "bold cyan"), plain("\n".join(map(str, texts)))]
    return parts


class Timeline(Browser):
    NAME = "Timeline"
    BINDINGS = [
        Binding("left", "turn(-1)", show=False, priority=True),
        Binding("right", "turn(1)", "details", key_display="←→", priority=True),
        Binding("r", "travel('rewind')", "rewind here"),
        Binding("f", "travel('fork')", "fork here"),
        Binding("home", "jump(1)", show=False, priority=True),
        Binding("end", f"jump({END})", show=False, priority=True),
    ]

    def __init__(self, ui: Ui, at: int) -> None:
        super().__init__(ui)
        self.tab, self.centre, self.wanted = 0, at or END, str(at or END)

    def items(self, client: Client) -> tuple[str, Items]:
        log, row, items = client.log, client.log.find(self.ui.chat.session), Items()
        if self.chosen in [id for id, _ in self.shown[:20] + self.shown[-20:]]:
            self.centre = int(self.chosen)
        before = log.latest(row.id, REACH, upto=self.centre)
        after = log.earliest(row.id, REACH, self.centre)
        kept = spans(log, row.id, rewinds=not row.imported)
        for record in [*reversed(before), *after]:
            if text := describe(record, None) or "(no output)" * isinstance(record.event, CellFinished):
                failed = isinstance(record.event, CellFinished) and record.event.status != "ok"
                style = "red" if failed else STYLES.get(record.event.tag(), "")
                style = style if any(span.after < record.id <= span.upto for span in kept) else "dim strike"
                items.append((str(record.id), Text.assemble((f"{record.id:>5}  ", "dim"), one_line(text, style))))
        return row.name, items

    def place(self, ids: list[str | None], wanted: str) -> int | None:
        return max(0, sum(int(id or 0) <= int(wanted or END) for id in ids) - 1)

    def detail(self, client: Client, id: str) -> Text:
        tabs = Text.assemble(*((f" {name} ", "reverse" if n == self.tab else "dim") for n, name in enumerate(TABS)))
        return Text("\n").join([tabs, *state(client, client.log.get(int(id)), TABS[self.tab])])

    def action_turn(self, by: int) -> None:
        self.tab = (self.tab + by) % len(TABS)
        self.on_option_list_option_highlighted()

    def action_jump(self, event: int) -> None:
        self.centre, self.wanted = event, str(event)
        self.on_mount()

    def action_travel(self, how: str) -> None:
        if self.chosen and not self.wanted:
            self.ui.attempt(partial(travel, self.ui, how, int(self.chosen)))

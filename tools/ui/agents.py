"""The Agents View: every tree, live."""

import time

from rich.text import Text
from textual.binding import Binding

from reprise.events.harness import STREAM
from reprise.events.text.units import format_duration
from reprise.events.views import SessionRow, nested
from reprise.projections.harness import Harness
from reprise.tools.client.connection import Client
from reprise.tools.progress import describe, spend
from reprise.tools.ui.blocks import one_line, plain
from reprise.tools.ui.browser import Browser, Items

MAX_ROWS = 600
COLOURS = {"Running": "yellow", "Waiting for you": "red", "Idle": "blue", "Finished": "green"}
RESTING = {"idle": "Idle", "scheduled": "Idle", "done": "Finished", "stopped": "Finished"}


def line(tree: list[SessionRow], row: SessionRow, depth: int, colour: str) -> tuple[str, Text]:
    name, own = one_line(row.name, "" if depth else "bold"), [row] if depth else tree  # a root stands for its tree
    name.truncate(max(4, 30 - 2 * depth), overflow="ellipsis", pad=True)
    ago_s = (time.time() - max(each.updated for each in own)) // 60 * 60
    figures = f"{sum(each.tokens for each in own):>10,} tok {f'${sum(each.cost for each in own):.2f}':>7}  "
    figures += f"{format_duration(ago_s)} ago" if ago_s > 0 else "now"
    mark, status = "  " * depth + "└ " if depth else "● ", (f" {row.status:<9}", colour if row.busy else "dim")
    return row.id, Text.assemble((mark, colour), name, status, (figures, "dim"))


class Agents(Browser):
    NAME, EMPTY = "Agents", "No sessions. Press n to start one."
    BINDINGS = [
        Binding("slash", "search", "search"),
        Binding("m", "run('send', 'Your message')", "message"),
        Binding("r", "run('rename', 'Its new name')", "rename"),
        Binding("s", "run('stop')", "stop"),
        Binding("n", "new", "new"),
    ]

    folded, proposing = 0, set[str]()  # the last event of H that is known, and the trees with a change to judge

    def items(self, client: Client) -> tuple[str, Items]:
        if (last := client.log.last(STREAM)) and last.id != self.folded:
            changes = Harness(client.log.stream(STREAM)).changes.values()
            self.folded, self.proposing = last.id, {change.tree for change in changes if change.status == "proposed"}
        rows, items = client.listing(abandoned=False), Items()
        trees, groups = dict[str, list[SessionRow]](), {name: list[list[SessionRow]]() for name in COLOURS}
        for row in rows:
            trees.setdefault(row.tree, []).append(row)
        for tree in sorted(trees.values(), key=lambda tree: -(tree[0].first if tree[0].busy else tree[0].updated)):
            if any(self.search in f"{row.name} {row.id}".lower() for row in tree):
                resting = tree[0].id not in self.proposing and RESTING.get(tree[0].status)
                groups["Running" if any(row.busy for row in tree) else resting or "Waiting for you"].append(tree)
        for name, found in groups.items():
            items += [(None, Text.styled(f"{name} ({len(found):,})", f"bold {COLOURS[name]}"))] * bool(found)
            for tree in found:
                if len(items) < MAX_ROWS:
                    items += (line(tree, row, depth, COLOURS[name]) for depth, row in nested(tree))
        return f"{spend(rows)} · enter opens", items

    def detail(self, client: Client, id: str) -> Text:
        latest = [describe(record, None) for record in client.log.latest(id, 80)]
        said = [plain(text[:600]) for text in latest if text][: 12 if self.has_class("wide") else 1]
        row = client.log.find(id)
        return Text("\n").join([one_line(f"{row.name}: {spend([row])}", "bold"), *reversed(said)])

    def on_option_list_option_selected(self) -> None:
        self.ui.chat.open(self.chosen)

    def action_new(self) -> None:
        self.ui.chat.open("")

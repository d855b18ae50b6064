"""The harness view: a project's entries and the changes to them, with their evidence."""

from pathlib import Path

from rich.text import Text
from textual.binding import Binding

from reprise.events.harness import STREAM
from reprise.tools.client.connection import Client
from reprise.tools.client.harness import ProjectHarness
from reprise.tools.ui.blocks import one_line, plain
from reprise.tools.ui.browser import Browser, Items

MAX_ROWS = 300
COLOURS = {"proposed": "yellow", "accepted": "green", "rejected": "red", "refused": "red", "withdrawn": "dim"}


class HarnessView(Browser):
    NAME, EMPTY = "Harness", "Nothing here. /refine learns from a session."
    BINDINGS = [
        Binding("a", "amend('approve')", "approve"),
        Binding("x", "amend('reject', 'Why? The agent is told.')", "reject"),
        Binding("u", "amend('revert')", "undo"),
        Binding("r", "amend('rollback')", "roll back to here"),
        Binding("slash", "search", "search"),
    ]
    folded = -1  # the last event of H that `project` knows

    def items(self, client: Client) -> tuple[str, Items]:
        folder, last, items = Path(self.ui.chat.prompt.folder), client.log.last(STREAM), Items()
        if (latest := last.id if last else 0) != self.folded:
            self.project, self.folded = ProjectHarness(client, folder), latest
        changes = [(str(c.id), c.status, f"{c.id} {c.summary}") for c in self.project.harness.history(self.project.id)]
        self.entries = {f"{e.scope} {e.kind} {e.name}": e for e in self.project.entries()}
        entries = [(id, e.kind, f"{e.name}{' (pinned)' * e.pinned}: {e.content}") for id, e in self.entries.items()]
        proposed, settled = ([c for c in changes[::-1] if (c[1] == "proposed") == kind] for kind in (True, False))
        for name, lines in (("Proposed", proposed), ("Entries", entries), ("History", settled)):
            found = [line for line in lines if self.search in f"{line[1]} {line[2]}".lower()]
            items += [(None, Text(f"{name} ({len(found):,})", "bold"))] * bool(found)
            for id, tag, text in found[:MAX_ROWS]:
                items.append((id, Text.assemble((f"  {tag:<10}", COLOURS.get(tag, "blue")), one_line(text))))
        return folder.name, items

    def detail(self, client: Client, id: str) -> Text:
        project, parts = self.project, []
        if id.isdigit():
            parts = [project.account(change := project.change_at(int(id)), project.harness.steps(change))]
        elif entry := self.entries.get(id):
            trail = project.blame((entry.kind, entry.name))[:10]
            parts = [entry.content, *(project.account(change, [step]) for change, step in trail)]
        shown = Text("\n\n").join(map(plain, parts))
        shown.highlight_regex(r"(?m)^(change|evidence) \d+ .*", "bold")
        return shown

    def action_amend(self, verb: str, question: str = "") -> None:
        if self.chosen.isdigit():
            return self.action_run(f"harness {verb}", question)
        self.notify("Choose a change first, under Proposed or History.")

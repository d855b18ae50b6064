"""The harness view: a project's entries and the changes to them, with their evidence."""

from typing import NamedTuple

from rich.text import Text
from textual.binding import Binding

from reprise.events.errors import RepriseError
from reprise.tools.client import harness
from reprise.tools.client.connection import Client
from reprise.tools.client.harness import Change, Entry, ProjectHarness
from reprise.tools.ui.base import BaseUi
from reprise.tools.ui.browser import Browser, Item, Listing
from reprise.tools.ui.texts import one_line, plain

MAX_ROWS = 300  # of each section
MAX_TRAIL = 10  # of the changes that are shown for an entry
COLOURS = {"proposed": "yellow", "accepted": "green", "rejected": "red", "refused": "red", "withdrawn": "dim"}


class Line(NamedTuple):
    id: str  # a change's is its number
    tag: str
    text: str


def _change_line(change: Change) -> Line:
    return Line(str(change.id), change.status, f"{change.id} {change.summary}")


def _entry_id(entry: Entry) -> str:
    return f"{entry.scope} {entry.kind} {entry.name}"


def _entry_line(entry: Entry) -> Line:
    name = entry.name
    if entry.pinned:
        name += " (pinned)"
    return Line(_entry_id(entry), entry.kind, f"{name}: {entry.content}")


class HarnessView(Browser):
    NAME = "Harness"
    EMPTY = "Nothing here. /refine learns from a session."
    BINDINGS = [
        Binding("a", "approve", "approve"),
        Binding("x", "reject", "reject"),
        Binding("u", "revert", "undo"),
        Binding("r", "rollback", "roll back to here"),
        Binding("slash", "search", "search"),
    ]

    def __init__(self, ui: BaseUi) -> None:
        super().__init__(ui)
        self._known: ProjectHarness | None = None
        self._known_event = 0

    def _read(self, client: Client) -> ProjectHarness:
        """Return H as it is now. It is folded again only once it has changed."""
        latest = harness.last_event(client)
        if self._known is None or latest != self._known_event:
            self._known = self._project(client)
            self._known_event = latest
        return self._known

    def _project(self, client: Client) -> ProjectHarness:
        return ProjectHarness(client, self.ui.current.folder)

    def listing(self, client: Client) -> Listing:
        project = self._read(client)
        changes = [_change_line(change) for change in reversed(project.history())]
        items = self._section("Proposed", [line for line in changes if line.tag == "proposed"])
        items += self._section("Entries", [_entry_line(entry) for entry in project.entries()])
        items += self._section("History", [line for line in changes if line.tag != "proposed"])
        return Listing(self.ui.current.folder.name, items)

    def _section(self, title: str, lines: list[Line]) -> list[Item]:
        found = [line for line in lines if self.matches(f"{line.tag} {line.text}")]
        if not found:
            return []
        items = [Item(None, Text(f"{title} ({len(found):,})", "bold"))]
        for line in found[:MAX_ROWS]:
            tag = Text(f"  {line.tag:<10}", COLOURS.get(line.tag, "blue"))
            items.append(Item(line.id, Text.assemble(tag, one_line(line.text))))
        return items

    def detail(self, client: Client, id: str) -> Text:
        project = self._read(client)
        if id.isdigit():
            change = project.change_at(int(id))
            parts = [project.account(change, project.steps(change))]
        else:
            parts = _entry_with_trail(project, id)
        shown = Text("\n\n").join(map(plain, parts))
        shown.highlight_regex(r"(?m)^(change|evidence) \d+ .*", "bold")
        return shown

    def _has_chosen_change(self) -> bool:
        if self.chosen.isdigit():
            return True
        self.notify("Choose a change first, under Proposed or History.")
        return False

    def action_approve(self) -> None:
        if self._has_chosen_change():
            self.act_on_chosen(self._approve)

    def action_reject(self) -> None:
        if self._has_chosen_change():
            self.ask_and_act_on_chosen("Why? The agent is told.", self._reject)

    def action_revert(self) -> None:
        if self._has_chosen_change():
            self.act_on_chosen(self._revert)

    def action_rollback(self) -> None:
        if self._has_chosen_change():
            self.act_on_chosen(self._rollback)

    def _approve(self, client: Client, id: str) -> str:
        result = self._project(client).judge(int(id), accept=True)
        if result.status != "accepted":
            raise RepriseError(result.report)
        return result.report

    def _reject(self, client: Client, id: str, reason: str) -> str:
        return self._project(client).judge(int(id), accept=False, reason=reason).report

    def _revert(self, client: Client, id: str) -> str:
        return self._project(client).revert(int(id)).report

    def _rollback(self, client: Client, id: str) -> str:
        return self._project(client).rollback(int(id)).report


def _entry_with_trail(project: ProjectHarness, id: str) -> list[str]:
    """Return an entry's content and an account of its latest changes, or nothing if it is gone."""
    for entry in project.entries():
        if _entry_id(entry) == id:
            trail = project.blame((entry.kind, entry.name))[:MAX_TRAIL]
            accounts = [project.account(change, [step]) for change, step in trail]
            return [entry.content, *accounts]
    return []

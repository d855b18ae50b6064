"""What the views share: a list, with the details of one item beside it."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, OptionList, Static
from textual.widgets.option_list import Option

from reprise.tools.client.connection import Client
from reprise.tools.ui.ask import Ask
from reprise.tools.ui.base import BaseUi
from reprise.tools.ui.texts import one_line

REFRESH_S = 0.5
DETAIL_DELAY_S = 0.04  # a held key passes over many items


class Item(NamedTuple):
    id: str | None  # None for a heading
    line: Text


class Listing(NamedTuple):
    remark: str  # for the title
    items: list[Item]


class Browser(Screen[None]):
    """A view gives its `listing` and the `detail` of an item. Both run on the reading thread."""

    NAME = ""
    EMPTY = ""  # what it says when it has no items
    AUTO_FOCUS = "OptionList"
    BINDINGS = [Binding("escape,q,ctrl+c", "app.pop_screen", "back", key_display="esc")]

    def __init__(self, ui: BaseUi) -> None:
        super().__init__()
        self.ui = ui
        self.search = ""
        self.shown: list[Item] = []
        self.wanted = ""  # the item to go to next
        self._list = OptionList(id="list")
        self._heading = Static(id="title")
        self._details = Static()

    def listing(self, client: Client) -> Listing:
        raise NotImplementedError

    def detail(self, client: Client, id: str) -> Text:
        raise NotImplementedError

    def place_of(self, wanted: str) -> int | None:
        """Return where the cursor goes to be on that item, or failing that on the first."""
        ids = [item.id for item in self.shown]
        if wanted in ids:
            return ids.index(wanted)
        for place, id in enumerate(ids):
            if id:
                return place
        return None

    @property
    def chosen(self) -> str:
        """The id of the item under the cursor, or ""."""
        if self.wanted:
            return self.wanted
        option = self._list.highlighted_option
        if option and option.id:
            return option.id
        return ""

    def matches(self, text: str) -> bool:
        return self.search in text.lower()

    def compose(self) -> ComposeResult:
        yield self._heading
        with Vertical(id="panes"):
            yield self._list
            yield VerticalScroll(self._details, id="side")
        yield Footer()

    def on_mount(self) -> None:
        self.reload()

    def reload(self) -> None:
        """Read the list now, and from then on every so often."""
        self.ui.attempt(self._keep_listing, "items")

    async def _keep_listing(self) -> None:
        while self.is_attached:
            listing = await self.ui.clients.read(self.listing)
            self._show_title(listing.remark)
            items = listing.items or [Item(None, Text(self.EMPTY, "dim"))]
            if items != self.shown or self.wanted:
                self._show_items(items)
            await asyncio.sleep(REFRESH_S)

    def _show_title(self, remark: str) -> None:
        if self.search:
            remark = f"/{self.search}"
        title = Text.assemble((f"{self.NAME}  ", "bold"), one_line(remark))
        self._heading.update(title, layout=False)

    def _show_items(self, items: list[Item]) -> None:
        chosen = self.chosen
        top = self._list.scroll_y
        self.shown = items
        self.wanted = ""
        self._list.set_options(Option(item.line, item.id, disabled=item.id is None) for item in items)
        self._list.scroll_y = top
        self._list.highlighted = self.place_of(chosen)
        self.reload_detail()

    def on_option_list_option_highlighted(self) -> None:
        self.reload_detail()

    def reload_detail(self) -> None:
        self.ui.attempt(self._show_detail, "detail")

    async def _show_detail(self) -> None:
        await asyncio.sleep(DETAIL_DELAY_S)
        detail = Text()
        if self.chosen:
            detail = await self.ui.clients.read(partial(self.detail, id=self.chosen))
        self._details.update(detail)

    def action_search(self) -> None:
        self.ui.push_screen(Ask("Search for", self.search), self._search_for)

    def _search_for(self, text: str | None) -> None:
        self.search = (text or "").lower()

    def act_on_chosen(self, command: Callable[[Client, str], str | None]) -> None:
        """Run a command on the chosen item's id, and tell what it returns."""
        id = self.chosen

        async def run() -> str | None:
            return await self.ui.clients.act_aside(lambda client: command(client, id))

        if id:
            self.ui.attempt(run)

    def ask_and_act_on_chosen(self, question: str, command: Callable[[Client, str, str], str | None]) -> None:
        """As `act_on_chosen`, for a command that also takes the answer to a question."""
        id = self.chosen

        async def run() -> str | None:
            answer = await self.ui.push_screen_wait(Ask(question, ""))
            if answer is None:
                return None
            return await self.ui.clients.act_aside(lambda client: command(client, id, answer))

        if id:
            self.ui.attempt(run)

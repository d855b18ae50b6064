"""What the views share: a list with the details of one item beside it, and a question."""

import asyncio
from functools import partial

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.screen import ModalScreen, Screen
from textual.widgets import Footer, Input, OptionList, Static
from textual.widgets.option_list import Option

from reprise.tools.client.connection import Client
from reprise.tools.ui.app import Ui
from reprise.tools.ui.blocks import one_line, plain

Items = list[tuple[str | None, Text]]  # an item with no id is a heading


class Ask(ModalScreen[str | None]):
    """With a `value` it asks for text, and with none for yes or no. The answer is None for no."""

    BINDINGS = [Binding("escape,n,ctrl+c", "dismiss"), Binding("y", "dismiss('yes')")]

    def __init__(self, question: str, value: str | None = None, secret: bool = False) -> None:
        super().__init__()
        self.question, self.fields = question, [] if value is None else [Input(value, password=secret, compact=True)]

    def compose(self) -> ComposeResult:
        keys = Static(Text("enter confirms · esc cancels" if self.fields else "y yes · n no", "dim"))
        yield Vertical(VerticalScroll(Static(plain(self.question)), can_focus=not self.fields), *self.fields, keys)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        self.dismiss(event.value)


class Browser(Screen[None]):
    NAME, EMPTY = "", ""  # its title, and what it says when it has no items
    AUTO_FOCUS = "OptionList"
    BINDINGS = [Binding("escape,q,ctrl+c", "app.pop_screen", "back", key_display="esc")]

    def __init__(self, ui: Ui) -> None:
        super().__init__()
        self.ui, self.search, self.shown, self.wanted = ui, "", Items(), ""  # wanted: the item to go to next
        self.list, self.heading, self.details = OptionList(id="list"), Static(id="title"), Static()

    def items(self, client: Client) -> tuple[str, Items]:
        """A remark for the title, and the list. This and `detail` run on the reading thread."""
        raise NotImplementedError

    def detail(self, client: Client, id: str) -> Text:
        raise NotImplementedError

    def place(self, ids: list[str | None], wanted: str) -> int | None:
        return ids.index(wanted) if wanted in ids else next((n for n, id in enumerate(ids) if id), None)

    @property
    def chosen(self) -> str:
        return self.wanted or ((option.id or "") if (option := self.list.highlighted_option) else "")

    def compose(self) -> ComposeResult:
        panes = Vertical(self.list, VerticalScroll(self.details, id="side"), id="panes")
        yield from (self.heading, panes, Footer())

    def on_mount(self) -> None:
        self.ui.attempt(self.watch_items, "items")

    async def watch_items(self) -> None:
        while self.is_attached:
            remark, items = await self.ui.read(self.items)
            remark, items = f"/{self.search}" if self.search else remark, items or [(None, Text(self.EMPTY, "dim"))]
            self.heading.update(Text.assemble((f"{self.NAME}  ", "bold"), one_line(remark)), layout=False)
            if items != self.shown or self.wanted:
                self.shown, top, chosen, self.wanted = items, self.list.scroll_y, self.chosen, ""
                self.list.set_options(Option(text, id, disabled=id is None) for id, text in items)
                self.list.scroll_y, self.list.highlighted = top, self.place([id for id, _ in items], chosen)
                self.on_option_list_option_highlighted()
            await asyncio.sleep(0.5)

    def on_option_list_option_highlighted(self) -> None:
        async def show() -> None:
            await asyncio.sleep(0.04)  # a held key passes over many items
            self.details.update(await self.ui.read(partial(self.detail, id=self.chosen)) if self.chosen else "")

        self.ui.attempt(show, "detail")

    def action_search(self) -> None:
        self.ui.push_screen(Ask("Search for", self.search), lambda text: setattr(self, "search", (text or "").lower()))

    def action_run(self, command: str, question: str = "") -> None:
        """Run `reprise COMMAND CHOSEN`, and after it the answer to the question, if there is one."""

        async def run(id: str) -> str | None:
            answers = [await self.ui.push_screen_wait(Ask(question, ""))] if question else []
            if None in answers:
                return None
            return await self.ui.command(*command.split(), "--", id, *answers, cwd=self.ui.chat.prompt.folder)

        if self.chosen:
            self.ui.attempt(partial(run, self.chosen))

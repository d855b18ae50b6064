"""The input box, with its history and its completions."""

import asyncio
import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator

from rich.text import Text
from textual import events
from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver
from textual.message import Message
from textual.widgets import Static, TextArea

from reprise.events.text import clean

MAX_FILES, MENU_LINES = 50_000, 7
_PASTED = re.compile(r"(?<=\x1b\[200~).*?(?=\x1b\[201~)", re.DOTALL)


def files_in(folder: str) -> Iterator[str]:
    """Not through git, which would run whatever a cell has put in the repository's settings."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__")]
        yield from filter(str.isprintable, (os.path.join(parent, name)[len(folder) + 1 :] for name in names))


class Keyboard(XTermParser):
    """Textual's own takes what follows an escape in a paste for keys, so that each line of a coloured log is sent."""

    held = ""

    def feed(self, data: str) -> Iterable[Message]:
        self.held += data
        if self.held.rfind("\x1b[200~") > self.held.rfind("\x1b[201~"):
            return ()
        data, self.held = self.held, ""
        return super().feed(_PASTED.sub(lambda pasted: clean(re.sub(r"\r\n?", "\n", pasted[0])), data))


vars(linux_driver)["XTermParser"] = Keyboard


class Prompt(TextArea):
    def __init__(self, commands: dict[str, str], enter: Callable[[str], None]) -> None:
        super().__init__(id="prompt", highlight_cursor_line=False, placeholder="Say what to do, or type / for commands")
        self.commands, self.enter, self.menu, self.cursor_blink = commands, enter, Static(id="menu"), False
        self.files, self.offers, self.earlier = list[str](), list[str](), list[str]()  # earlier: newest first
        self.folder, self.word, self.chosen, self.recalled, self.draft = ".", "", 0, -1, ""

    def put(self, text: str) -> None:
        self.text = clean(text)
        self.move_cursor(self.document.end)

    async def on_text_area_changed(self) -> None:
        row, column = self.cursor_location
        typed = re.search(r"(?<!\S)@\S*$", self.document[row][:column]) or re.fullmatch(r"/\w*", self.text)
        before, self.word = self.word, typed[0] if typed and self.recalled < 0 else ""
        if (naming := self.word.startswith("@")) and not before.startswith("@"):
            self.files = await asyncio.to_thread(sorted, itertools.islice(files_in(self.folder), MAX_FILES), key=len)
        if self.word != before and naming:
            self.offer([f"@{path}" for path in self.files if self.word[1:].lower() in path.lower()][:50])
        elif self.word != before:
            self.offer([name for name in self.commands if self.word and name.startswith(self.word)])

    def offer(self, offers: list[str], chosen: int = 0) -> None:
        self.offers, self.chosen, self.menu.display = offers, chosen, bool(offers)
        lines = [Text(self.commands.get(name, name), "bold cyan" * (n == chosen)) for n, name in enumerate(offers)]
        self.menu.update(Text("\n").join(lines[max(0, chosen + 1 - MENU_LINES) :][:MENU_LINES]))

    async def on_key(self, event: events.Key) -> None:
        await self.on_text_area_changed()  # keys can arrive faster than the news of what they changed
        key, (row, column), step = event.key, self.cursor_location, 1 if event.key == "up" else -1
        edge = self.navigator.is_first_wrapped_line if key == "up" else self.navigator.is_last_wrapped_line
        if self.offers and key in ("up", "down", "escape"):
            self.offer(self.offers * (key != "escape"), (self.chosen - step) % len(self.offers))
        elif self.offers and (key == "tab" or (key == "enter" and self.word != self.offers[self.chosen])):
            self.replace(self.offers[self.chosen] + " ", (row, column - len(self.word)), (row, column))
        elif key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.insert("\n")
        elif key == "enter":
            self.enter(self.text)
            self.earlier, self.recalled, self.text = [self.text] * bool(self.text) + self.earlier, -1, ""
        elif key in ("up", "down") and edge((row, column)) and -1 <= self.recalled + step < len(self.earlier):
            self.draft, self.recalled = self.text if self.recalled < 0 else self.draft, self.recalled + step
            self.put([*self.earlier, self.draft][self.recalled])
        else:
            self.recalled = -1 if event.is_printable else self.recalled
            return
        event.stop().prevent_default()

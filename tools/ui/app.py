"""The application: its look, and the threads on which its screens read the log and talk to the daemon."""

import asyncio
import sqlite3
import subprocess
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from rich.terminal_theme import TerminalTheme
from textual.app import App
from textual.screen import Screen

from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.text import clean
from reprise.tools.client.connection import Client
from reprise.tools.client.sessions import SessionRequest

Result = TypeVar("Result")
COLOURS = ("121212", "f7768e", "9ece6a", "e0af68", "7aa2f7", "bb9af7", "7dcfff", "e0e0e0")


class ClientThread:
    """A thread with a client of its own. Its jobs run in the order given."""

    def __init__(self, home: Home) -> None:
        self.client, self.thread = Client(home), ThreadPoolExecutor(1)

    def _run(self, job: Callable[[Client], Result]) -> Result:
        if self.client.log.stand_in and self.client.daemon_info():
            self.client.refresh()
        return job(self.client)

    async def __call__(self, job: Callable[[Client], Result]) -> Result:
        return await asyncio.wrap_future(self.thread.submit(self._run, job))


class Ui(App[None]):
    ENABLE_COMMAND_PALETTE = False
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]
    CSS = """
    * { scrollbar-size-vertical: 1; }
    Transcript { height: 1fr; margin: 0 1 1 1; }
    #doing, #status, #title, #menu, OptionList { padding: 0 1; text-wrap: nowrap; text-overflow: ellipsis; }
    #doing, #status, #title { height: 1; }
    #menu { display: none; background: $surface; }
    #title { background: $panel; }
    #prompt { height: auto; max-height: 40%; padding: 0 1; background: $background; border: round $primary; }
    #panes, #side { height: 1fr; width: 1fr; }
    #list { height: 1fr; width: 1fr; max-height: 100%; border: none; background: $background; background-tint: 0%; }
    #list > .option-list--option-highlighted { background: $primary 35%; text-style: none; }
    #list > .option-list--option-disabled { color: $foreground; }
    #side { background: $surface; padding: 0 1; }
    .wide #panes { layout: horizontal; }
    Agents.narrow #side { height: 5; }
    Ask { align: center middle; }
    Ask > Vertical { width: 90%; max-width: 100; height: auto; border: round $primary; padding: 0 1; }
    Ask VerticalScroll { height: auto; max-height: 65vh; margin-bottom: 1; }
    """

    def __init__(self, home: Home, order: SessionRequest, session: str = "", first: str = "") -> None:
        """`first` is entered in the chat at once."""
        from reprise.tools.ui.chat import Chat

        super().__init__()
        palette = [(red, green, blue) for red, green, blue in map(bytes.fromhex, COLOURS)]
        self.ansi_theme_dark = TerminalTheme(palette[0], palette[-1], palette, [(128, 128, 128), *palette[1:]])
        self.read, self.orders, self.chat = ClientThread(home), ClientThread(home), Chat(self, order, session, first)
        self.fault: BaseException | None = None

    def get_default_screen(self) -> Screen[None]:
        return self.chat

    async def on_mount(self) -> None:
        await self.chat.ready.wait()  # keys that were typed ahead wait until the prompt can take them

    async def act(self, job: Callable[[Client], Result]) -> Result:
        """Once asked for, it is done, even if the UI closes first."""
        return await asyncio.shield(self.orders(job))

    async def command(self, *words: object, cwd: str | None = None, typed: str = "") -> str:
        """What `reprise WORDS` prints."""
        line = [sys.executable, "-P", "-m", "reprise", *map(str, words)]
        done = await asyncio.to_thread(subprocess.run, line, cwd=cwd, input=typed, capture_output=True, text=True)
        if done.returncode:
            raise RepriseError(done.stdout + done.stderr.removeprefix("reprise: "))
        return done.stdout + done.stderr

    def attempt(self, work: Callable[[], Awaitable[str | None]], group: str = "") -> None:
        """In the background, and then say what came of it. It replaces any earlier work of its group."""

        async def report() -> None:
            try:
                text, failed = await work(), False
            except (RepriseError, OSError, sqlite3.Error) as error:
                text, failed = str(error), True
            if text and self.screen is self.chat:
                self.chat.note(text, "red" * failed)
            elif text:
                self.notify(clean(text.strip())[:600], severity="error" if failed else "information", markup=False)

        self.run_worker(report, group=group or "default", exclusive=bool(group))  # type: ignore[arg-type]

    def _handle_exception(self, error: Exception) -> None:
        """Textual would print a traceback with every local value, keys among them."""
        self.fault = self.fault or getattr(error, "error", error)
        self.exit()

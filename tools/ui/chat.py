"""The chat with one session."""

import asyncio
import re
from dataclasses import replace
from pathlib import Path

from textual.app import ComposeResult
from textual.binding import Binding
from textual.screen import Screen
from textual.widgets import Static

from reprise.events import settings
from reprise.events.config import Config
from reprise.events.errors import RepriseError
from reprise.events.session import MessageReceived
from reprise.events.settings.project import Project
from reprise.events.storage import queries
from reprise.tools.client import sessions, surroundings
from reprise.tools.client.connection import Client
from reprise.tools.ui import blocks, slash
from reprise.tools.ui.app import Ui
from reprise.tools.ui.feed import Feed, setup_line
from reprise.tools.ui.prompt import Prompt
from reprise.tools.ui.transcript import Transcript

FRAME_S, IDLE_FRAME_S, MAX_BLOCKS = 0.06, 0.15, 2000
WELCOME = f"Reprise. The work goes on if you leave. /help lists the commands.\n{slash.KEYS}"
NO_KEY = "There is no API key yet. Type /login to store one, or set ANTHROPIC_API_KEY.\n`reprise demo` needs no key."


class Chat(Screen[None]):
    BINDINGS = [
        Binding("escape", "enter('/stop')"),
        Binding("ctrl+c", "cancel", priority=True),
        Binding("ctrl+o", "page(0)"),
        Binding("pageup", "page(1)", priority=True),
        Binding("pagedown", "page(-1)", priority=True),
        Binding("ctrl+g", "enter('/agents')"),
        Binding("ctrl+t", "enter('/timeline')"),
        Binding("ctrl+l", "enter('/harness')"),
    ]

    def __init__(self, ui: Ui, order: sessions.SessionRequest, session: str, first: str) -> None:
        super().__init__()
        self.ui, self.session, self.first, self.busy, self.ready = ui, session, first, False, asyncio.Event()
        self.order = replace(order, prompt=None, detached=True, warn=lambda text: ui.notify(text, markup=False))
        self.transcript, self.doing, self.status = Transcript(), Static(id="doing"), Static(id="status")
        self.prompt = Prompt(slash.HELP, self.action_enter)

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self.doing, self.prompt.menu, self.prompt, self.status)

    def on_mount(self) -> None:
        self.set_focus(self.prompt)
        self.ready.set()
        self.open(self.session)
        self.call_after_refresh(self.ui.attempt, self.warm)
        self.action_enter(self.first)

    async def warm(self) -> None:
        sent = await self.ui.act(lambda client: queries.recent_messages(client.log, roots=50, limit=200))
        messages = (record.event for record in sent if isinstance(record.event, MessageReceived))
        self.prompt.earlier += [m.text for m in messages if m.sender == "user"]
        await self.ui.act(Client.start)

    def open(self, session: str, remark: str = "") -> None:
        """With "", a session that its first prompt will start."""
        self.pop_until_active()
        self.session, self.busy = session, False
        self.ui.attempt(lambda: self.follow(remark) if session else self.welcome(), "follow")

    async def welcome(self) -> str | None:
        self.transcript.blocks, self.transcript.live, self.prompt.folder = [], [], str(Path.cwd())
        self.note(WELCOME, "dim")
        self.doing.update("new session")
        config = await self.show_setup(self.order.flags)
        keys = map(
            surroundings.environment(self.ui.read.client.home).get, ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
        )
        return None if any(keys) or ":" in config.model else NO_KEY

    async def show_setup(self, flags: settings.Values) -> Config:
        """Of the session that the first prompt will start."""
        values, _ = await self.ui.read(lambda c: Project.at(Path.cwd(), c.log).settings(c.home, c.log))
        config = settings.connected(settings.configure(settings.DEFAULT_CONFIG, settings.layered(values, flags)), {})
        self.status.update(setup_line(config, f"$0.00 of ${config.limits.cost:g}"))
        return config

    async def follow(self, remark: str) -> None:
        """It polls, as streaming text needs anyway, and so needs no daemon."""
        read, view = self.ui.read, self.transcript
        feed = await read(lambda client: Feed(client, self.session))
        view.blocks, view.back = await read(lambda _: feed.earlier()), 0
        view.add([blocks.notice(remark)] * bool(remark), [])
        self.prompt.folder = await read(lambda client: client.log.config(feed.row.id).cwd)
        while not feed.rewound and (view.back or len(view.blocks) < MAX_BLOCKS):
            for widget, text in zip((self.doing, self.status), await read(lambda _: feed.status()), strict=True):
                if widget.content != text:
                    widget.update(text, layout=False)
            self.busy = feed.busy
            await asyncio.sleep(FRAME_S if feed.busy else IDLE_FRAME_S)
            earlier, news = await read(lambda _: (feed.earlier() if view.at_top else [], feed.news()))
            if earlier or news or view.live != feed.live:
                await asyncio.to_thread(list, map(view.drawn, news[-8:] + feed.live))  # the slow part of drawing
                view.blocks[:0] = earlier
                view.add(news, feed.live)
        self.ui.attempt(lambda: self.follow(""), "follow")

    def note(self, text: str, style: str = "") -> None:
        self.transcript.back = 0
        self.transcript.add([blocks.notice(text, style)], self.transcript.live)

    def send(self, client: Client, text: str | None = None, goal: bool = False) -> None:
        """A prompt. With none, a new session starts idle, and a halted one goes on."""
        if self.session:
            order = sessions.SessionRequest(text, goal=goal, steers=True)
            return sessions.resume(client, client.log.find(self.session), order)
        order = replace(self.order, prompt=text, goal=bool(text) and (goal or self.order.goal))
        self.session = sessions.start(client, Path.cwd(), order)
        self.order = sessions.SessionRequest(flags=order.flags, warn=order.warn, detached=True)
        self.call_later(self.open, self.session)

    def action_enter(self, text: str) -> None:
        async def obey() -> str | None:
            shell = f"/py %%bash\n{text[1:]}" if "\n" in text else f"/py {text}"
            try:
                if command := re.fullmatch(r"/(\w+)(\s.*|)", shell if text[0] == "!" else text, re.DOTALL):
                    return await slash.obey(self, command[1], command[2].strip())
                await self.ui.act(lambda client: self.send(client, text))
            except RepriseError:
                if not command or (f"/{command[1]}" not in slash.HELP and command[2].strip()):
                    self.prompt.put(self.prompt.text or text)  # what could not be sent is not lost
                raise
            return None

        if text.strip():
            self.transcript.move(-self.transcript.back)
            self.ui.attempt(obey)

    def action_cancel(self) -> None:
        self.prompt.clear() if self.prompt.text else self.action_enter("/stop" if self.busy else "/quit")

    def action_page(self, pages: int) -> None:
        """With 0, fold or unfold."""
        self.transcript.unfolded ^= not pages
        self.transcript.move(pages * max(1, self.transcript.size.height - 2))

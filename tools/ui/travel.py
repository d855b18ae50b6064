"""Rewinding and forking the chat's session, each after a question."""

import os
from functools import partial
from pathlib import Path

from reprise.events.views import SessionRow
from reprise.tools.client import travel
from reprise.tools.client.connection import Client
from reprise.tools.ui.ask import Ask
from reprise.tools.ui.base import BaseUi


async def _current_row(ui: BaseUi) -> SessionRow:
    return await ui.clients.read(lambda client: client.log.find(ui.current.id))


async def rewind(ui: BaseUi, event: int) -> None:
    row = await _current_row(ui)
    preview = await ui.clients.act_aside(partial(travel.preview_rewind, row=row, to=event))
    preview.check()
    changes = "\n".join(travel.preview_lines(preview))
    question = Ask(f"Rewind to event {event}?\n\n{changes}")
    if not await ui.push_screen_wait(question):
        return
    result = await ui.clients.act_aside(partial(travel.rewind, row=row, to=event))
    lines = []
    if result.done != preview:  # the work went on while the question was open
        lines += travel.preview_lines(result.done)
    lines += travel.overtaken_lines(result)
    lines.append(f"undo with: /rewind {result.undo}")
    ui.chat.open(row.tree, "\n".join(lines))


async def fork(ui: BaseUi, event: int | None) -> None:
    """With no event, at the latest."""
    origin = await _current_row(ui)
    suggestion = f"{origin.workspace}-{event or 'fork'}"
    answer = await ui.push_screen_wait(Ask("Fork into this new folder:", suggestion))
    if not answer:
        return
    into = Path(os.path.expanduser(answer))

    def make(client: Client) -> tuple[SessionRow, list[str]]:
        result = travel.fork(client, origin, event, into, name=None, flags={})
        return client.log.find(result.session), travel.fork_notes(result)

    row, notes = await ui.clients.act_aside(make)
    notes.append(f"{row.name} waits in {row.workspace}")
    ui.chat.open(row.id, "\n".join(notes))

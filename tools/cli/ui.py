"""Commands that open the terminal UI, and shell completion."""

import gc
import os
import termios
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem, get_completion_class

from reprise.events.errors import UsageError
from reprise.tools.cli import options
from reprise.tools.cli.terminal import connect, note
from reprise.tools.client import sessions


def need_terminal(instead: str) -> None:
    if not all(map(os.isatty, (0, 1, 2))):
        raise UsageError(f"there is no terminal to draw on: use `reprise {instead}`")


def show(order: sessions.SessionRequest, session: str = "", first: str = "") -> None:
    before, raw = termios.tcgetattr(0), termios.tcgetattr(0)
    raw[0], raw[3] = raw[0] & ~termios.ICRNL, raw[3] & ~termios.ICANON
    termios.tcsetattr(0, termios.TCSANOW, raw)  # what is typed while the UI loads waits for it, with Enter still Enter
    try:
        from reprise.tools.ui.app import Ui

        ui = Ui(connect().home, order, session, first)
        gc.freeze()
        gc.set_threshold(20_000)  # unlike other commands it lives long, and a large collection would be felt
        ui.run()
    finally:
        termios.tcsetattr(0, termios.TCSANOW, before)
    ui.orders.thread.shutdown()
    if ui.fault:
        raise ui.fault
    if row := connect().log.session(ui.chat.session):
        note(f"{row.name} {'goes on' if row.busy else 'is kept'}: `reprise attach {row.name}` opens it again")


@click.command()
@click.argument("words", nargs=-1, metavar="[PROMPT]")
@options.session_options
def chat(words: tuple[str, ...], **flags: Any) -> None:
    """Open the chat. `reprise [PROMPT]` does the same."""
    need_terminal("run PROMPT")
    client, order = connect(), replace(options.order(" ".join(words) or None, flags), detached=True)
    if (session := options.resumed(client, flags)) is None:
        return show(order, first=order.prompt or "")
    if words or order.flags or any(flags[name] for name in ("name", "context", "schema", "goal", "heartbeat")):
        sessions.begin(client, Path.cwd(), session, order, go_on=False)
    show(sessions.SessionRequest(), client.log.find(session).id)


@click.command()
@click.argument("session")
def attach(session: str) -> None:
    """Open the chat of a session or a sub-agent."""
    need_terminal("log SESSION --follow")
    show(sessions.SessionRequest(), connect().log.find(session).id)


@click.command()
def agents() -> None:
    """Watch every session, live."""
    need_terminal("ls")
    show(sessions.SessionRequest(), first="/agents")


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print a shell's completion script. In bash or zsh: eval "$(reprise completion SHELL)"."""
    kind = get_completion_class(shell)
    assert kind
    click.echo(kind(click.get_current_context().find_root().command, {}, "reprise", "_REPRISE_COMPLETE").source())


class SessionName(click.types.StringParamType):
    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
        names = {row.name for row in connect().log.sessions(abandoned=False)}
        return [CompletionItem(name) for name in sorted(names) if name.startswith(incomplete) and name.isprintable()]


def complete_sessions(command: click.Command) -> None:
    for parameter in command.params:
        if parameter.name in ("session", "resume", "source", "a", "b") and parameter.type is click.STRING:
            parameter.type = SessionName()
    for below in command.commands.values() if isinstance(command, click.Group) else ():
        complete_sessions(below)

"""The flags that set up a session."""

import os
import select
import stat
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import click
import msgspec

from reprise.events import settings
from reprise.events.config import Context, Schema
from reprise.events.errors import UsageError
from reprise.events.storage.store import Store
from reprise.events.text import read_text
from reprise.tools.cli.terminal import note
from reprise.tools.client.connection import Client
from reprise.tools.client.sessions import SessionRequest, latest

Command = TypeVar("Command", bound=Callable[..., Any])


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def setting_options(command: Command) -> Command:
    for setting in reversed(settings.TABLE):
        name, default = flag(setting.name), f" [default: {setting.default}]" * bool(setting.default)
        if setting.metavar:
            many = setting.default == ()
            option = click.option(name, metavar=setting.metavar, multiple=many, help=setting.help + default)
        elif setting.metavar is not None:
            option = click.option(f"{name}/--no-{name[2:]}", default=None, help=setting.help)
        else:
            continue
        command = option(command)
    return command


def session_options(command: Command) -> Command:
    options = (
        click.option("--name", metavar="N", help="Name the new session."),
        click.option("--resume", metavar="SESSION", help="Go on with a session. Flags change its limits and rights."),
        click.option("-c", "--continue", "latest", is_flag=True, help="Go on with this workspace's latest session."),
        click.option("--goal", is_flag=True, help="Keep the prompt as an objective until the agent ends it."),
        click.option("--heartbeat", nargs=2, multiple=True, metavar="T TEXT", help="Send TEXT to the agent every T."),
        click.option("--context", metavar="FILE|DIR|-", help="Bind this to `context` in the kernel."),
        click.option("--schema", type=Path, metavar="FILE", help="The answer must fit this JSON Schema."),
    )
    command = setting_options(command)
    for option in reversed(options):
        command = option(command)
    return command


def given(flags: dict[str, Any]) -> settings.Values:
    return settings.parse({name: value for name, value in flags.items() if value not in (None, ())}, Path.cwd(), flag)


def order(prompt: str | None, flags: dict[str, Any]) -> SessionRequest:
    """From the values of `session_options`, except those that choose a session."""
    values = given({name: value for name, value in flags.items() if name in settings.SETTINGS})
    schema, context = flags["schema"] and read_schema(flags["schema"]), partial(take_context, flags["context"])
    made = SessionRequest(prompt, flags["name"], values, schema, context, flags["goal"], warn=note)
    if flags["heartbeat"]:
        from reprise.tools.client.when import heartbeat

        made.timers = tuple(heartbeat(*pair) for pair in flags["heartbeat"])
    return made


def resumed(client: Client, flags: dict[str, Any]) -> str | None:
    if flags["latest"] and flags["resume"] is not None:
        raise UsageError("--resume and -c each choose a session: give one of them")
    return latest(client.log, Path.cwd()).id if flags["latest"] else flags["resume"]


def read_schema(path: Path) -> Schema:
    from reprise.actors.deciders.schemas import schema_fault

    try:
        schema = msgspec.json.decode(read_text(path), type=Schema)
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a JSON object: {error}") from None
    if fault := schema_fault(schema):
        raise UsageError(f"{path}: {fault}")
    return schema


def take_context(source: str | None, store: Store) -> Context | None:
    if source is None and not _piped():
        return None
    from reprise.tools.client import context

    if source in (None, "-"):
        return context.from_stream("the piped input", sys.stdin.buffer, store)
    return context.from_path(Path(source), store)


def _piped() -> bool:
    if sys.stdin is None or stat.S_IFMT(os.fstat(0).st_mode) not in (stat.S_IFIFO, stat.S_IFREG):
        return False
    if not select.select([0], [], [], 1.0)[0]:
        note("waiting for piped input; if none is coming, add </dev/null")
    return bool(sys.stdin.buffer.peek(1))  # type: ignore[union-attr]

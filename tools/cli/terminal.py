"""The subcommands, and the few things that they share."""

import os
import re
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from reprise.events.errors import UsageError
from reprise.events.home import Home
from reprise.events.text import clean
from reprise.tools.client.connection import Client

json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def event_id(text: str) -> int:
    """As the log has it, or as `#ID`, which is how the model sees it."""
    if not re.fullmatch("#?[0-9]{1,18}", text):
        raise UsageError(f"{text!r} is not an event id: `reprise log SESSION` lists a session's events")
    return int(text.removeprefix("#"))


def connect() -> Client:
    return Client(Home.find())


def typed(text: str) -> str:
    """An argument, or for `-` what standard input holds."""
    return sys.stdin.buffer.read().decode("utf-8-sig", "replace").replace("\r\n", "\n") if text == "-" else text


def emit(*values: Any) -> None:
    click.echo(msgspec.json.Encoder().encode_lines(values), nl=False)


def say(text: str) -> None:
    """A result. A pipe gets it exactly; a terminal gets no control characters."""
    click.echo(clean(text) if os.isatty(1) else text, color=True)


def note(text: str, **style: Any) -> None:
    click.secho(clean(text), err=True, **style)


def table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    click.echo(clean("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)))

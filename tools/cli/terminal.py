"""What the subcommands share: their client, and how they read and print."""

import os
import sys
from collections.abc import Sequence
from typing import Any

import click
import msgspec

from reprise.events.home import Home
from reprise.events.text import clean
from reprise.tools.client.connection import Client
from reprise.tools.client.words import aligned
from reprise.tools.client.words import event_id as event_id

json_option = click.option("--json", "as_json", is_flag=True, help="One JSON object a line.")


def connect() -> Client:
    """Return the client that the `reprise` group has made, or a new one."""
    context = click.get_current_context(silent=True)
    if context and (client := context.find_object(Client)):
        return client
    return Client(Home.find())


def typed(text: str) -> str:
    """Return an argument, or for `-` what standard input holds."""
    if text != "-":
        return text
    piped = sys.stdin.buffer.read().decode("utf-8-sig", "replace")
    return piped.replace("\r\n", "\n")


def emit(*values: Any) -> None:
    """Print each value as a line of JSON."""
    click.echo(msgspec.json.Encoder().encode_lines(values), nl=False)


def say(text: str) -> None:
    """Print a result. A pipe gets it exactly; a terminal gets no control characters."""
    if os.isatty(1):
        text = clean(text)
    click.echo(text, color=True)


def note(text: str, **style: Any) -> None:
    """Print a remark, on standard error."""
    click.secho(clean(text), err=True, **style)


def table(rows: Sequence[Sequence[str]]) -> None:
    click.echo(clean(aligned(rows)))

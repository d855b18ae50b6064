"""Commands that read the log. None of them needs the daemon."""

import json
import time

import click

from reprise.events.errors import UsageError
from reprise.events.kernel import CellFinished
from reprise.events.model import ModelRequested
from reprise.events.record import Record
from reprise.events.session import SessionRewound
from reprise.events.text.units import format_duration
from reprise.events.views import nested
from reprise.tools.cli.terminal import connect, emit, event_id, json_option, note, say, table
from reprise.tools.client import following

RECENT_TREES = 30


@click.command()
@click.argument("session", required=False)
@click.option("--all", "everything", is_flag=True, help=f"Not only the latest {RECENT_TREES} trees and the busy ones.")
@json_option
def ls(session: str | None, everything: bool, as_json: bool) -> None:
    """List sessions as trees, with what each agent has spent."""
    client = connect()
    rows = client.listing(tree=client.log.find(session).tree) if session else client.listing()
    if as_json:
        return emit(*(row for _, row in nested(rows)))
    if not rows:
        return note('no sessions yet: start one with reprise run "..."')
    roots = sorted((row for row in rows if not row.parent), key=lambda row: row.updated)
    shown = {row.id for row in roots[-RECENT_TREES:]} | {row.tree for row in rows if row.busy or everything}
    lines = [("ID", "NAME", "STATUS", "STEPS", "TOKENS", "COST", "ACTIVE")]
    for depth, row in nested([row for row in rows if row.tree in shown]):
        ago = f"{format_duration(round(max(0, time.time() - row.updated)))} ago"
        used = f"{row.steps:,}", f"{row.tokens:,}", f"${row.cost:.4f}"
        lines.append((row.id, "  " * depth + row.name, row.status, *used, ago))
    table(lines)
    if len(shown) < len(roots):
        note(f"{len(roots) - len(shown):,} older sessions are left out: add --all")


@click.command()
@click.argument("session")
@click.option("--follow", is_flag=True, help="Go on until the tree is quiet.")
@click.option("--tree", is_flag=True, help="Include the other agents of its tree.")
@json_option
def log(session: str, follow: bool, tree: bool, as_json: bool) -> None:
    """Print a session's events. --json gives every one, bookkeeping included."""
    from reprise.tools.progress import Narrator

    client = connect()
    row = client.log.find(session)
    narrator = Narrator(client.log, row.id)
    records = client.log.tree(row.tree) if tree else client.log.stream(row.id)
    for record in following.follow(client, row.tree, 0) if follow and client.held() else records:
        if not tree and record.session != row.id:
            continue
        if as_json:
            emit(record.as_json())
        elif text := narrator.line(record, None) or _bookmark(record):
            head = f"{record.id:>6} {time.strftime('%m-%d %H:%M:%S', time.localtime(record.time))}  "
            click.echo(head + text.replace("\n", "\n" + " " * len(head)))


def _bookmark(record: Record) -> str:
    match event := record.event:
        case ModelRequested():
            return f"({event.purpose} request)"
        case CellFinished():
            return "    (no output)"
        case SessionRewound():
            return f"--- rewound to event {event.to}: what lies between is an abandoned branch ---"
    return ""


@click.command()
@click.argument("event", type=event_id)
@click.option("--request", is_flag=True, help="The exact JSON body that was sent for a model_requested event.")
@json_option
def show(event: int, request: bool, as_json: bool) -> None:
    """Print one event in full."""
    log = connect().log
    record = log.get(event)
    if not request:
        return emit(record.as_json()) if as_json else say(json.dumps(record.as_json(), indent=2, ensure_ascii=False))
    if not isinstance(record.event, ModelRequested):
        nearest = log.last(record.session, ModelRequested, upto=event)
        advice = f": the request before it is {nearest.id}" if nearest else ""
        raise UsageError(f"event {event} is {record.event.tag()}, not model_requested{advice}")
    from reprise.actors.travel.moments import Moment

    click.echo(Moment.of(log, event).state().request(record.event).body())

"""Commands that go back in time."""

import json
import sys
from pathlib import Path
from typing import Any

import click

from reprise.events.errors import UsageError
from reprise.events.storage.log import END
from reprise.events.version import VERSION
from reprise.tools.cli import options
from reprise.tools.cli.terminal import connect, emit, event_id, json_option, note, say


@click.command()
@click.argument("source", metavar="SESSION|FILE")
@click.option("--to", type=event_id, metavar="EVENT", help="Stop at this event, and print the state there.")
@click.option("--execute", is_flag=True, help="Also run the cells again, on a scratch copy and with no network.")
@click.option("--keep-going", is_flag=True, help="With --execute, list every cell that differs.")
def replay(source: str, to: int | None, execute: bool, keep_going: bool) -> int:
    """Check that a recorded run decides the same again. No model is called."""
    from reprise.actors.travel.replay import replay_tree
    from reprise.tools.client.recordings import located

    if keep_going and not execute:
        raise UsageError("--keep-going needs --execute")
    client = connect()
    with located(client, source, stores=execute) as (home, log, row):
        result = replay_tree(log, row.tree, to or END)
        if other := result.recorded_by:
            note(f"this run was recorded by Reprise {other}, and this is {VERSION}, whose decisions may differ")
        if result.divergence:
            say(str(result.divergence))
            return 4
        if execute:
            from reprise.tools.travel.execute import execute_tree

            rerun = execute_tree(client.home, home, log, row.tree, to or END, keep_going)
            for line in rerun.notes:
                note(line)
            if rerun.divergences:
                say("\n\n".join(map(str, rerun.divergences)))
                return 4
            (note if to else say)(f"ok: {rerun.cells:,} cell(s) ran again with the same output and files")
        if to:
            from reprise.tools.travel.compare import summary

            say(json.dumps(summary(log, to, row), indent=2, ensure_ascii=False))
        else:
            say(f"ok: {result.events:,} events of {result.sessions:,} session(s) replayed exactly")
    return 0


@click.command()
@click.argument("session")
@click.option("--at", type=event_id, metavar="EVENT", help="[default: its latest]")
@click.option("--into", type=Path, required=True, metavar="DIR", help="A new folder for the fork's files.")
@click.option("--name", metavar="N", help="Name the fork.")
@json_option
@options.setting_options
def fork(session: str, at: int | None, into: Path, name: str | None, as_json: bool, **flags: Any) -> None:
    """Make a new session from an earlier event. It gets that moment's conversation, files, variables, children and H."""
    from reprise.tools.client import travel

    client = connect()
    result = travel.fork(client, client.log.find(session), at, into, name, options.given(flags))
    row = client.log.find(result.session)
    notes = travel.fork_notes(result)
    emit(row) if as_json else say(row.id)
    note("\n".join([*notes, f'{row.name} waits in {row.workspace}: reprise run --resume {row.name} "..."']))


@click.command()
@click.argument("session")
@click.option("--to", type=event_id, required=True, metavar="EVENT", help="It may lie on an abandoned branch.")
@click.option("--dry-run", is_flag=True, help="Show what would change.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def rewind(session: str, to: int, dry_run: bool, yes: bool) -> None:
    """Take a whole tree back in place. Edits made between its cells stay, and the rewind can be undone."""
    from reprise.tools.client import travel

    client = connect()
    row = client.log.find(session)
    preview = None
    if dry_run or not yes:
        preview = travel.preview_rewind(client, row, to)
        say("\n".join(travel.preview_lines(preview)))
        preview.check()
        if dry_run:
            return
        if not sys.stdin.isatty():
            raise UsageError("there is no terminal to ask on: add --yes to rewind")
        if not click.confirm("Rewind?", err=True):
            return note("nothing was changed")
    result = travel.rewind(client, row, to)
    lines = travel.overtaken_lines(result)
    if result.done != preview:
        lines = travel.preview_lines(result.done) + lines
    lines += [f"rewound to event {result.done.to}", f"undo with: reprise rewind {row.name} --to {result.undo}"]
    say("\n".join(lines))


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Compare two sessions or two events. It shows their conversation, files, variables and H."""
    from reprise.tools.travel.compare import differences

    parts = differences(connect(), a, b)
    if as_json:
        return emit(parts)
    say("\n\n".join(f"== {title} ==\n{text or 'the same'}" for title, text in parts.items()))

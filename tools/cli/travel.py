"""Commands that go back in time."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from reprise.events.errors import UsageError
from reprise.events.version import VERSION
from reprise.tools.cli import options
from reprise.tools.cli.terminal import connect, emit, event_id, json_option, note, say
from reprise.tools.client import travel
from reprise.tools.client.connection import Client

if TYPE_CHECKING:  # it brings in the deciders, which a fork and a rewind do not need
    from reprise.tools.client.replays import Recording

DIVERGED = 4


@click.command()
@click.argument("source", metavar="SESSION|FILE")
@click.option("--to", type=event_id, metavar="EVENT", help="Stop at this event, and print the state there.")
@click.option("--execute", is_flag=True, help="Also run the cells again, on a scratch copy and with no network.")
@click.option("--keep-going", is_flag=True, help="With --execute, list every cell that differs.")
def replay(source: str, to: int | None, execute: bool, keep_going: bool) -> int:
    """Check that a recorded run decides the same again. No model is called."""
    from reprise.tools.client import replays

    if keep_going and not execute:
        raise UsageError("--keep-going needs --execute")
    client = connect()
    with replays.opened(client, source, stores=execute) as recording:
        result = replays.replay(recording, to)
        if result.recorded_by:
            note(f"this run was recorded by Reprise {result.recorded_by}, and this is {VERSION}")
        if result.divergence:
            say(str(result.divergence))
            return DIVERGED
        if execute and not _cells_agree(client, recording, to, keep_going):
            return DIVERGED
        if not to:
            say(replays.verdict(result))
            return 0
        if result.folded_only:
            note(replays.other_rules_line(result))
        say(json.dumps(replays.state_at(recording, to), indent=2, ensure_ascii=False))
    return 0


def _cells_agree(client: Client, recording: "Recording", to: int | None, keep_going: bool) -> bool:
    """Run the cells again and print the result. Returns whether they did as they had done."""
    from reprise.tools.client import replays

    rerun = replays.execute(client, recording, to, keep_going)
    for line in rerun.notes:
        note(line)
    if rerun.divergences:
        say("\n\n".join(map(str, rerun.divergences)))
        return False
    verdict = f"ok: {rerun.cells:,} cell(s) ran again with the same output and files"
    if to:
        note(verdict)  # standard output is for the state, as JSON
    else:
        say(verdict)
    return True


@click.command()
@click.argument("session")
@click.option("--at", type=event_id, metavar="EVENT", help="[default: its latest]")
@click.option("--into", type=Path, required=True, metavar="DIR", help="A new folder for the fork's files.")
@click.option("--name", metavar="N", help="Name the fork.")
@json_option
@options.setting_options
def fork(session: str, at: int | None, into: Path, name: str | None, as_json: bool, **flags: Any) -> None:
    """Make a new session from an earlier event. It gets that moment's conversation, files, variables, children and H."""
    client = connect()
    origin = client.log.find(session)
    client.interrupted = _finishing
    result = travel.fork(client, origin, at, into, name, options.given(flags))
    row = client.log.find(result.session)
    if as_json:
        emit(row)
    else:
        say(row.id)
    for line in travel.fork_notes(result):
        note(line)
    note(f'{row.name} waits in {row.workspace}: reprise run --resume {row.name} "..."')


@click.command()
@click.argument("session")
@click.option("--to", type=event_id, required=True, metavar="EVENT", help="It may lie on an abandoned branch.")
@click.option("--dry-run", is_flag=True, help="Show what would change.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def rewind(session: str, to: int, dry_run: bool, yes: bool) -> None:
    """Take a whole tree back in place. Edits made between its cells stay, and the rewind can be undone."""
    client = connect()
    row = client.log.find(session)
    preview = travel.preview_rewind(client, row, to)
    if dry_run or not yes or preview.conflicts:
        say("\n".join(travel.preview_lines(preview)))
    preview.check()
    if dry_run:
        return
    if not yes and not _confirmed():
        note("nothing was changed")
        return
    client.interrupted = _finishing
    result = travel.rewind(client, row, to)
    lines = []
    if yes or result.done != preview:  # the user has not seen this yet
        lines += travel.preview_lines(result.done)
    lines += travel.overtaken_lines(result)
    lines.append(f"rewound to event {result.done.to}")
    lines.append(f"undo with: reprise rewind {row.name} --to {result.undo}")
    say("\n".join(lines))


def _finishing() -> None:
    note("\nthis cannot be left half done, so it goes on. Another Ctrl-C leaves the rest to the daemon")


def _confirmed() -> bool:
    if not sys.stdin.isatty():
        raise UsageError("there is no terminal to ask on: add --yes to rewind")
    return click.confirm("Rewind?", err=True)


@click.command()
@click.argument("a")
@click.argument("b")
@json_option
def diff(a: str, b: str, as_json: bool) -> None:
    """Compare two sessions or two events. It shows their conversation, files, variables and H."""
    from reprise.tools.client import comparing

    parts = comparing.differences(connect(), a, b)
    if as_json:
        emit(parts)
        return
    sections = [f"== {title} ==\n{text or 'the same'}" for title, text in parts.items()]
    say("\n\n".join(sections))

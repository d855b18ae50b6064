"""Commands that set a session to work, or stop it."""

import contextlib
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from reprise.events import learning
from reprise.events.errors import RepriseError, UsageError
from reprise.events.session import CompactionFailed, ContextOpened, TurnHalted
from reprise.events.text import clean
from reprise.events.text.units import parse_duration
from reprise.events.views import SessionRow
from reprise.tools.cli import options
from reprise.tools.cli.terminal import connect, emit, note, say, typed
from reprise.tools.client import following, sessions, steering
from reprise.tools.client.connection import Client
from reprise.tools.progress import Narrator, spend

EXIT_CODES = {"done": 0, "failed": 1, "stopped": 1, "blocked": 1, "limit": 3}


def watch(client: Client, row: SessionRow, after: int, as_json: bool = False, timeout_s: float | None = None) -> None:
    narrator = Narrator(client.log, row.id)
    for batch in following.batches(client, row.tree, after, timeout_s=timeout_s):
        if as_json:
            emit(*(record.as_json() for record in batch))
        elif lines := list(filter(None, map(narrator.line, batch))):
            click.echo("\n".join(click.style(clean(line), dim=not line.startswith(">>>")) for line in lines), err=True)


def conclude(client: Client, row: SessionRow, as_json: bool = False, daemon: bool = True) -> int:
    ended = sessions.outcome(client.log, row.id)
    if ended.status == "done" and not as_json:
        emit(ended.data) if client.log.config(row.id).schema is not None else say(ended.text)
    note(f"{row.name}: {spend(client.log.sessions(tree=row.tree))}", dim=True)
    if client.log.find(row.id).status == "scheduled":
        fate = "go on until `reprise stop" if daemon else "are suspended until `reprise wait"
        note(f"its heartbeats and schedules {fate} {row.name}`")
    if ended.status != "done":
        higher = " and a higher limit" * (ended.status == "limit" and "(--" in ended.text)
        note(f"reprise: {ended.text}. Go on with `reprise run --resume {row.name}`{higher}.")
    return EXIT_CODES[ended.status]


@click.command()
@click.argument("words", nargs=-1, metavar="PROMPT")
@click.option("--json", "as_json", is_flag=True, help="Stream the events, one JSON object a line.")
@click.option("--detach", is_flag=True, help="Print the session's id and return. The work goes on.")
@click.option("--no-daemon", is_flag=True, help="Do the work in this process, and leave nothing running.")
@options.session_options
def run(words: tuple[str, ...], as_json: bool, detach: bool, no_daemon: bool, **flags: Any) -> int:
    """Run a task and print the answer. It returns once the whole agent tree is quiet. PROMPT may be - for stdin."""
    if len(words) > 1:
        raise UsageError(f'put the prompt in quotes: reprise run "{" ".join(words)[:60]}"')
    client = connect()
    if (resumed := options.resumed(client, flags)) is None and not words:
        raise UsageError('give a prompt, as in: reprise run "fix the failing test"')
    if detach and no_daemon:
        raise UsageError("--detach needs the daemon: drop it, or --no-daemon")
    order = replace(options.order(typed(words[0]) if words else None, flags), detached=detach)
    with contextlib.ExitStack() as stack:
        if no_daemon:
            from reprise.tools.client.embedded import Embedded

            for number in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                    signal.signal(number, signal.default_int_handler)
            client = stack.enter_context(Embedded(client.home))
        after, row = client.log.last_id(), sessions.begin(client, Path.cwd(), resumed, order)
        if not detach:
            return attend(client, row, after, as_json, daemon=not no_daemon)
    emit({"id": row.id, "name": row.name}) if as_json else say(row.id)
    note(f"{row.name} is running: `reprise wait {row.name}` gives its answer")
    return 0


def attend(client: Client, row: SessionRow, after: int, as_json: bool, daemon: bool) -> int:
    try:
        watch(client, row, after, as_json)
    except KeyboardInterrupt:
        with contextlib.suppress(KeyboardInterrupt):
            note("\nstopping...")
            sessions.halt(client, row)
        note(f"reprise: interrupted. Go on with `reprise run --resume {row.name}`.")
        return 130
    sessions.report_spend(client.log.sessions(tree=row.tree))
    return conclude(client, row, as_json, daemon)


@click.command()
@click.argument("session")
@click.option("--timeout", type=parse_duration, metavar="T", help="Give up after this long.")
def wait(session: str, timeout: float | None) -> int:
    """Wait until a session's tree is quiet, and print its answer. A suspended session goes on."""
    client = connect()
    row, after = client.log.find(session), client.log.last_id()
    sessions.wake(client, row, note)
    watch(client, row, after, timeout_s=timeout)
    return conclude(client, row)


@click.command()
@click.argument("session")
def stop(session: str) -> None:
    """Stop a session and everything below it. It can be resumed."""
    client = connect()
    sessions.halt(client, row := client.log.find(session))
    note(f"{row.name} is {client.log.find(row.id).status}")


@click.command()
@click.argument("session")
@click.argument("text")
@click.option("--follow-up", is_flag=True, help="Deliver it after the turn, not at the next step.")
def send(session: str, text: str, follow_up: bool) -> None:
    """Steer a running session, or wake an idle one. Returns once the message is in the log."""
    client = connect()
    steering.send(client, client.log.find(session).id, text, follow_up, warn=note)


@click.command()
@click.argument("session")
@click.argument("text", default="")
def compact(session: str, text: str) -> None:
    """Replace a session's conversation with a summary. TEXT says what to keep."""
    client = connect()
    row, after = client.log.find(session), client.log.last_id()
    steering.compact(client, row.id, text)
    for record in following.follow(client, row.tree, after):
        if record.session == row.id and isinstance(record.event, ContextOpened):
            return say(f"compacted {row.name} (event {record.id})")
        if record.session == row.id and isinstance(record.event, CompactionFailed | TurnHalted):
            raise RepriseError(f"could not compact: {record.event.reason}")
    raise RepriseError("the session stopped before it was compacted")


@click.command()
@click.argument("session")
@click.argument("text", default="")
@click.option("--dry-run", is_flag=True, help="Show the edits, and change nothing.")
def refine(session: str, text: str, dry_run: bool) -> int:
    """Learn from a session. The refiner proposes changes to the harness, and TEXT says what to look for."""
    client = connect()
    row, after = client.log.find(session), client.log.last_id()
    steering.refine(client, row.id, text, dry_run)
    errands, awaited, failed = dict[int, int](), set[int](), False  # errand: its change, or 0 for the refinement
    for record in following.follow(client, row.tree, after):
        match record.event if record.session == row.id else None:
            case learning.RefinementStarted() as started if not errands and started == learning.RefinementStarted(
                text, dry_run
            ):
                errands[record.id] = 0
                awaited.add(0)
            case learning.ChangeReported(source="refiner") as news if errands:
                say(news.report)
                awaited.add(news.change)
            case learning.ReviewStarted(change=change) if change in awaited:
                errands[record.id] = change
            case learning.ErrandFinished() as finished if finished.errand in errands:
                failed |= finished.failed
                if finished.report:
                    (note if finished.failed else say)(finished.report)
                awaited.discard(errands[finished.errand])
                if not awaited:
                    break
    return int(failed or not errands)

"""Commands for sessions that run with nobody attached."""

import time
from datetime import datetime
from typing import Literal

import click

from reprise.events.errors import UsageError
from reprise.events.storage import queries
from reprise.tools.cli.terminal import connect, emit, json_option, note, say, table
from reprise.tools.client import sessions, steering
from reprise.tools.client.when import describe, parse_timer


def _local(at: float) -> str:
    return datetime.fromtimestamp(at).astimezone().isoformat(" ", "seconds")


@click.group()
def schedule() -> None:
    """Messages that reach a session later, or again and again."""


@schedule.command()
@click.argument("session")
@click.argument("when")
@click.argument("text")
def add(session: str, when: str, text: str) -> None:
    """WHEN is "in 30m", "every 2h", a time, or cron, in your time zone. Prints the schedule's id."""
    client, timer = connect(), parse_timer(when, text, time.time())
    say(str(steering.add_timer(client, client.log.find(session).id, timer)))
    note(f"it first fires at {_local(timer.at)}")


@schedule.command("list")
@click.argument("session", required=False)
@json_option
def list_(session: str | None, as_json: bool) -> None:
    """List schedules and heartbeats."""
    client = connect()
    found, rows = [], []
    for row in [client.log.find(session)] if session else queries.sessions_with_timers(client.log):
        paused = not ((row.busy or row.status == "scheduled") and client.held())
        for id, timer in sessions.timers_of(client.log, row.id).items():
            when, due, text = describe(timer), _local(timer.at), " ".join(timer.text.split())[:60]
            fields = {"id": id, "session": row.id, "name": row.name, "when": when, "next": due}
            found.append(fields | {"owner": timer.owner, "paused": paused, "text": timer.text})
            rows.append([str(id), row.name, when, "paused until resumed" if paused else due, timer.owner, text])
    if as_json:
        return emit(*found)
    table([["ID", "SESSION", "WHEN", "NEXT", "BY", "TEXT"], *rows]) if rows else note("nothing is scheduled")


@schedule.command()
@click.argument("id", type=int)
@click.argument("session", required=False)
def cancel(id: int, session: str | None) -> None:
    """Cancel a schedule or a heartbeat. SESSION is needed only for one that a fork has inherited."""
    client = connect()
    owner = client.log.find(session).id if session else client.log.get(id).session
    if not client.log.session(owner):
        raise UsageError(f"there is no schedule {id}: `reprise schedule list` shows them")
    steering.cancel_timer(client, owner, id)


@click.command()
@click.argument("session")
@click.argument("text", required=False)
@click.option("--pause", "action", flag_value="pause", help="Let the session rest after its next answer.")
@click.option("--resume", "action", flag_value="resume", help="Take up a paused goal again.")
@click.option("--drop", "action", flag_value="drop", help="Remove the goal.")
def goal(session: str, text: str | None, action: Literal["pause", "resume", "drop"] | None) -> None:
    """Show a session's goal, set it to TEXT, or pause it."""
    client = connect()
    row = client.log.find(session)
    if text and action:
        raise UsageError(f"give TEXT or --{action}, not both")
    if text:
        steering.send(client, row.id, text, goal=True, warn=note)
    elif action:
        steering.change_goal(client, row.id, action)
    else:
        present = sessions.goal_of(client.log, row.id)
        if not present.text:
            raise UsageError(f"{row.name} has no open goal")
        say(present.text + "\n(paused)" * present.paused)

"""Commands for the daemon itself."""

import click

from reprise.events.session import BUSY
from reprise.tools.cli.terminal import connect, emit, json_option, note, say


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the daemon runs. This never starts it."""
    client = connect()
    card, last = client.daemon_info(), client.log.last_id()
    busy = len(client.log.sessions(statuses=BUSY)) if card else 0
    if as_json:
        return emit({"pid": card and card.pid, "last_event": last, "busy": busy, "home": str(client.home.folder)})
    runs = f"the daemon runs (pid {card.pid}, version {card.version}), {busy} agents busy" if card else "no daemon runs"
    say(f"{runs}; the last event is {last} in {client.home.log}")


@click.command()
def shutdown() -> None:
    """Stop the daemon and every kernel. Busy sessions are suspended until you resume them."""
    note("the daemon has stopped" if connect().shut_down() else "no daemon was running")

"""`reprise doctor`. Each check returns what it found, or raises the fault."""

import os
import sys

import click

from reprise.events.errors import RepriseError
from reprise.events.settings.project import settings_here
from reprise.events.storage import queries
from reprise.events.version import VERSION
from reprise.tools.cli.terminal import connect, table
from reprise.tools.client.connection import Client
from reprise.tools.client.surroundings import environment

NO_KEY = "none: set ANTHROPIC_API_KEY, or run `reprise login`"


def sandbox(client: Client) -> str:
    import trio

    from reprise.kernel_bridge.sandbox.host import available

    backends = trio.run(available, dict(os.environ))
    faults = "; ".join(f"{name}: {fault}" for name, fault in backends.items() if fault)
    if not (working := [name for name, fault in backends.items() if not fault]):
        raise RepriseError(f"{faults}. Install bubblewrap and allow user namespaces")
    return working[0] + f" ({faults})" * bool(faults)


def key(client: Client) -> str:
    names = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY"
    return ", ".join(filter(environment(client.home).get, names)) or NO_KEY


def settings(client: Client) -> str:
    _, held = settings_here(client.home, client.log)
    return f"{', '.join(held)} wait for `reprise trust`" if held else "valid"


def log(client: Client) -> str:
    if verdict := queries.damage(client.log):
        raise RepriseError(f"{client.home.log} is damaged: {verdict}")
    return f"{client.log.last_id():,} events"


@click.command()
@click.option("--verify", is_flag=True, help="Also check every invariant over the whole log.")
def doctor(verify: bool) -> int:
    """Check the sandbox, the key, the settings and the log."""
    client = connect()
    rows = [("ok", "version", f"Reprise {VERSION} on Python {sys.version.split()[0]}, home {client.home.folder}")]
    for check in (sandbox, key, settings, log):
        try:
            rows.append(("warn" if (found := check(client)) == NO_KEY else "ok", check.__name__, found))
        except RepriseError as error:
            rows.append(("FAIL", check.__name__, str(error)))
    if verify and rows[-1][0] == "ok":
        from reprise.tools.invariants import INVARIANTS, violations

        broken = violations(client.log)
        for name in INVARIANTS:
            rows += [("FAIL", name, text) for text in broken.get(name, [])[:5]] or [("ok", name, "holds")]
    table(rows)
    return int(any(row[0] == "FAIL" for row in rows))

"""`reprise doctor`. Each check returns what it found, or raises the fault."""

import os
import sys
from collections.abc import Iterator
from typing import Literal, NamedTuple

import click

from reprise.actors.models.registry import provider_named, provider_names
from reprise.events.errors import RepriseError
from reprise.events.settings.project import settings_here
from reprise.events.storage import queries
from reprise.events.version import VERSION
from reprise.tools.cli.setup import missing_key_here
from reprise.tools.cli.terminal import connect, table
from reprise.tools.client.connection import Client
from reprise.tools.client.surroundings import environment

MAX_VIOLATIONS_SHOWN = 5  # for each invariant


class Finding(NamedTuple):
    text: str
    verdict: Literal["ok", "warn", "FAIL"] = "ok"


def sandbox(client: Client) -> Finding:
    import trio

    from reprise.kernel_bridge.sandbox.host import available

    backends = trio.run(available, dict(os.environ))
    faults = "; ".join(f"{name}: {fault}" for name, fault in backends.items() if fault)
    working = [name for name, fault in backends.items() if not fault]
    if not working:
        raise RepriseError(f"{faults}. Install bubblewrap and allow user namespaces")
    if faults:
        return Finding(f"{working[0]} ({faults})")
    return Finding(working[0])


def key(client: Client) -> Finding:
    if advice := missing_key_here(client):
        return Finding(advice, "warn")
    environ = environment(client.home)
    found = []
    for provider in provider_names():
        found += [name for name in provider_named(provider).key_names if environ.get(name)]
    return Finding(", ".join(found) or "the model has what it needs")


def settings(client: Client) -> Finding:
    _, held = settings_here(client.home, client.log)
    if held:
        return Finding(f"{', '.join(held)} wait for `reprise trust`")
    return Finding("valid")


def log(client: Client) -> Finding:
    if damage := queries.damage(client.log):
        raise RepriseError(f"{client.home.log} is damaged: {damage}")
    return Finding(f"{client.log.last_id():,} events")


def invariants(client: Client) -> Iterator[tuple[str, Finding]]:
    from reprise.tools.invariants import INVARIANTS, violations

    broken = violations(client.log)
    for name in INVARIANTS:
        texts = broken.get(name, [])
        for text in texts[:MAX_VIOLATIONS_SHOWN]:
            yield name, Finding(text, "FAIL")
        if not texts:
            yield name, Finding("holds")


@click.command()
@click.option("--verify", is_flag=True, help="Also check every invariant over the whole log.")
def doctor(verify: bool) -> int:
    """Check the sandbox, the key, the settings and the log."""
    client = connect()
    python = sys.version.split()[0]
    findings = {"version": Finding(f"Reprise {VERSION} on Python {python}, home {client.home.folder}")}
    for check in (sandbox, key, settings, log):
        try:
            findings[check.__name__] = check(client)
        except RepriseError as error:
            findings[check.__name__] = Finding(str(error), "FAIL")
    rows = list(findings.items())
    if verify and findings["log"].verdict == "ok":
        rows += invariants(client)
    table([(finding.verdict, name, finding.text) for name, finding in rows])
    failed = any(finding.verdict == "FAIL" for _, finding in rows)
    return 1 if failed else 0

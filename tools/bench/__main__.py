import shlex

import click

from reprise.tools.bench import evals, overhead, soak, travel, ui, wide
from reprise.tools.bench.peer import Peer
from reprise.tools.bench.rig import open_rig

HEADLINE = ("runs", "steps", "children")
SUITES = {suite.__name__: suite for suite in (overhead.runs, overhead.steps, overhead.children, overhead.crowd)}
SUITES |= {suite.__name__: suite for suite in (*travel.SUITES, soak.soak, ui.ui, wide.wide, evals.evals)}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
@click.option("--peer", metavar="CMD", help="Also run the headline suites on this Prime Agent, and print ratios.")
def bench(suites: tuple[str, ...], peer: str | None) -> None:
    """Time the installed `reprise`, with its defaults, against a scripted model on loopback. Linux only."""
    Peer.command = tuple(shlex.split(peer or ""))
    for name in suites or (HEADLINE if peer else SUITES):
        with open_rig() as rig:
            ours = list(SUITES[name](rig))
        theirs = {}
        if peer and name in HEADLINE:
            with open_rig(Peer) as rig:
                theirs = {measure: value for measure, value, _ in SUITES[name](rig)}
        for measure, value, unit in ours:
            other = f"{theirs[measure]:>12.3f} {unit:<3}{theirs[measure] / value:>7.1f}x" if theirs else ""
            click.echo(f"{measure:<60}{value:>10.3f} {unit:<3}{other}")


bench()

import click

from reprise.tools.bench import overhead, soak, travel
from reprise.tools.bench.rig import open_rig

SUITES = {suite.__name__: suite for suite in (overhead.runs, overhead.steps, overhead.children, overhead.crowd)}
SUITES |= {suite.__name__: suite for suite in (*travel.SUITES, soak.soak)}


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
def bench(suites: tuple[str, ...]) -> None:
    """Time the installed `reprise`, with its defaults, against a scripted model on loopback. Linux only."""
    for name in suites or SUITES:
        with open_rig() as rig:
            for measure, value, unit in SUITES[name](rig):
                click.echo(f"{measure:<52}{value:>10.3f} {unit}")


bench()

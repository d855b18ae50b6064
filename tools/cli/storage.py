"""Commands that move sessions in and out of a home."""

import sys
from pathlib import Path

import click

from reprise.events.errors import UsageError
from reprise.events.messages.control import WantSecrets
from reprise.events.session import ConfigChanged, SessionCreated
from reprise.events.storage.log import Log
from reprise.events.views import SessionRow
from reprise.tools.cli.terminal import connect, note, say
from reprise.tools.client import housekeeping, steering, surroundings
from reprise.tools.client.connection import Client

FORMATS = ("bundle", "jsonl", "html", "atif", "ipynb")
MAX_LISTED = 200


def _target(path: Path, form: str) -> Path:
    """The real path, if an export may be written there."""
    from reprise.tools.report.recognition import is_earlier_export

    if path.is_dir() or not path.resolve().parent.is_dir():
        raise UsageError(f"cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}")
    if path.is_file() and path.stat().st_size:
        if not is_earlier_export(path, form):
            raise UsageError(f"{path} exists, and is not an earlier export: choose another name, or delete it first")
    elif path.exists() and not path.is_file() and form == "bundle":
        raise UsageError(f"a bundle needs a file, which {path} is not: name one, or choose another --format")
    return path.resolve()


def _render(log: Log, row: SessionRow, form: str, image_folder: str) -> tuple[bytes, dict[str, bytes]]:
    """The file, and the images that go beside it."""
    from reprise.actors.travel import bundle
    from reprise.tools.report import atif, html, notebook

    if form == "jsonl":
        return bundle.as_lines(bundle.records_of(log, row.tree)), {}
    if form == "atif":
        trajectory = atif.Export(log, row.tree, image_folder)
        return trajectory.encode(log.find(row.id)), trajectory.images
    return html.report(log, row.tree) if form == "html" else notebook.notebook(log, row.id), {}


def _known_secrets(client: Client, row: SessionRow) -> dict[str, str]:
    from reprise.actors.secrets import secret_values

    setups = (record.event for record in client.log.tree(row.tree, types=[SessionCreated, ConfigChanged]))
    names = [name for e in setups if isinstance(e, SessionCreated | ConfigChanged) for name in e.config.rights.env]
    then = client.ask(WantSecrets(row.tree, sorted(set(names)))) if client.daemon_info() else {}
    now = secret_values(surroundings.environment(client.home), names)
    return now | {f"{name} (as the session had it)": value for name, value in then.items()}


@click.command()
@click.argument("session")
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS, case_sensitive=False),
    help="[default: by FILE's ending, else bundle]",
)
@click.option("-o", "--output", type=Path, required=True, metavar="FILE", help="With -, standard output.")
def export(session: str, form: str | None, output: Path) -> None:
    """Write a tree to a file. A bundle holds its events, files and variables, and replays anywhere.

    html is a report to read and share, and atif a trajectory for Harbor and other tools.
    """
    from reprise.actors.travel import bundle

    client = connect()
    row = client.log.find(session)
    log, secrets = client.log.archive(row.tree), _known_secrets(client, row)
    form = form or next((name for name in FORMATS if output.suffix.lower() == f".{name}"), "bundle")
    output = Path("/dev/stdout") if str(output) == "-" else output
    target = _target(output, form)
    if form == "bundle":
        held = bundle.write(client.home, log, row.tree, target, secrets)
        held[MAX_LISTED:] = [f"and {len(held) - MAX_LISTED:,} more"] if held[MAX_LISTED:] else []
        return note("\n  ".join([f"wrote the bundle {output}, which holds the events and:", *held]))
    data, images = _render(log, row, form, f"{target.name}.images")
    bundle.refuse_secrets("an event", data, secrets)
    if images and output.exists() and not output.is_file():
        raise UsageError(f"this trajectory has images, which go in a folder beside it: name a file, not {output}")
    for name, image in images.items():
        (path := target.parent / name).parent.mkdir(exist_ok=True)
        path.write_bytes(image)
    output.write_bytes(data)
    note(f"wrote {output}" + (f", and its images in {target.name}.images" if images else ""))


@click.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def import_(file: Path) -> None:
    """Add an exported tree to this home, to read, replay and fork."""
    from reprise.actors.travel.replay import replay_tree

    client = connect()
    tree = housekeeping.import_bundle(client, file)
    replayed = replay_tree(client.log, tree)
    say(tree)
    note(f"imported {(name := client.log.find(tree).name)}: `reprise fork {name} --into DIR` makes it live")
    if replayed.divergence:  # no reason to refuse it: what an older version recorded must still open
        cause = f"Reprise {replayed.recorded_by} recorded it" if replayed.recorded_by else "it may have been altered"
        note(f"warning: it diverges on replay, and {cause}. `reprise replay {name}` shows where", fg="yellow")


@click.command()
@click.argument("session")
@click.argument("name")
def rename(session: str, name: str) -> None:
    """Give a session another name."""
    client = connect()
    steering.rename(client, client.log.find(session).id, name)


@click.command()
@click.argument("session")
@click.option("--yes", "-y", is_flag=True, help="Do not ask.")
def rm(session: str, yes: bool) -> None:
    """Delete a tree's content for good. Its workspace, its forks and its accepted changes to H stay."""
    client = connect()
    row = client.log.find(session)
    if (
        not yes
        and not row.parent
        and sys.stdin.isatty()
        and not click.confirm(f"Delete {row.name} for good?", err=True)
    ):
        return note("nothing was deleted")
    housekeeping.remove(client, row.id)
    note(f"removed {row.name}")


@click.command()
def gc() -> None:
    """Free disk space. Stored files and variables that nothing refers to go, and so do old ones past the size cap."""
    say(f"freed {housekeeping.collect_garbage(connect()) / 1e6:,.1f} MB")

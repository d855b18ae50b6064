"""The commands that add trees to a home, take them out, and keep it in order."""

from pathlib import Path

from reprise.events import commands
from reprise.events.receipts import StagingOpened
from reprise.events.settings.project import Project
from reprise.events.storage import queries
from reprise.events.views import Freed, Imported
from reprise.tools.client.connection import Client


def import_bundle(client: Client, file: Path) -> str:
    """Add an exported tree to the home. Returns its id."""
    return client.submit(commands.ImportBundle(str(file.resolve())), Imported, patient=True).tree


def remove(client: Client, session: str) -> None:
    """Stop a root session's tree, and delete its content for good."""
    client.submit(commands.RemoveTree(session), type(None), patient=True)


def collect_garbage(client: Client) -> int:
    """Returns the bytes that were freed."""
    return client.submit(commands.CollectGarbage(), Freed, patient=True).size_bytes


def trust(client: Client, project: Project, content: str) -> None:
    """Trust one of the project's settings files for as long as it has this content."""
    trusted = project.trust(content)
    client.submit(commands.TrustProject(trusted.project, trusted.digest), type(None))


def recover(client: Client) -> None:
    """If a crash cut a fork or a rewind short and no daemon has run since, have one make it whole."""
    stagings = [record.event for record in queries.open_stagings(client.log)]
    if not stagings or client.held():
        return
    for staging in stagings:
        assert isinstance(staging, StagingOpened)
        client.submit(commands.RecoverTree(staging.tree), type(None), patient=True)

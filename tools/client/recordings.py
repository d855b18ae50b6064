"""Finding a recorded run: in the home, or in a file."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from reprise.events.home import Home
from reprise.events.storage.log import Log
from reprise.events.views import SessionRow
from reprise.tools.client.connection import Client


@contextlib.contextmanager
def located(client: Client, name: str, stores: bool = False) -> Iterator[tuple[Home, Log, SessionRow]]:
    """The session of that name, or else the root of the export in that file."""
    if not client.log.sessions(name=name) and (Path(name).is_file() or "/" in name):
        from reprise.actors.travel import bundle

        with bundle.opened(Path(name), stores) as (home, log, tree):
            yield home, log, log.find(tree)
    else:
        yield client.home, client.log, client.log.find(name)

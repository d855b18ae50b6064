"""`replay --execute`: a tree's cells run again, to find the first whose output or files differ."""

import tempfile
from pathlib import Path

import trio
import zmq

from reprise.actors.daemon import OPEN_FILES, socket_folder
from reprise.events.errors import RepriseError, first_cause
from reprise.events.home import Home
from reprise.events.kernel import CellFinished, KernelStarted
from reprise.events.settings import home_settings
from reprise.events.storage.log import END, Log
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.launcher import open_launcher
from reprise.kernel_bridge.sandbox.host import available
from reprise.tools.client import sessions
from reprise.tools.travel.execute.scratch import Scratch
from reprise.tools.travel.execute.stage import Stage
from reprise.tools.travel.execute.walk import Rerun, Walk


def execute_tree(home: Home, source: Home, log: Log, tree: str, upto: int = END, keep_going: bool = False) -> Rerun:
    """`home` is the user's, and `source` the one that holds the tree. Call it only once the plain replay has passed."""
    log, environ = log.archive(tree), sessions.environment(home)
    records, own = list(log.tree(tree)), source.folder == home.folder and not log.imported
    if not any(isinstance(record.event, CellFinished) for record in records):
        return Rerun()

    async def run(folder: Path) -> Rerun:
        usable = [name for name, fault in (await available(environ)).items() if not fault]
        recorded = (r.event.sandbox for r in records if own and isinstance(r.event, KernelStarted))
        backend = next((name for name in (*recorded, home_settings(home)["sandbox"], *usable) if name in usable), "")
        if not backend:
            raise RepriseError("cells run again only in a sandbox, and none works here: `reprise doctor` says why")
        scratch = Scratch(folder, source, records)
        with socket_folder(scratch.home) as sockets, zmq.Context() as context:
            context.set(zmq.MAX_SOCKETS, OPEN_FILES)
            private = [scratch.home.folder, source.folder, sockets, *filter(Path.exists, [home.folder])]
            async with open_launcher(context, sockets) as launcher:
                stage = Stage(scratch, launcher, backend, private, environ, own)
                async with stage.held:
                    return await Walk(log, records, stage).run(upto - log.offset, keep_going)

    with disk.reporting("run the cells again"), tempfile.TemporaryDirectory(prefix="reprise-") as folder:
        try:
            return trio.run(run, Path(folder).resolve())
        except BaseExceptionGroup as group:
            raise first_cause(group) from None

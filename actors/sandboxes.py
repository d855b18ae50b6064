"""Open sandboxes. Sessions of one tree that have the same rights share one, and nobody else does."""

import contextlib
import os
from collections import Counter
from collections.abc import AsyncIterator
from pathlib import Path

import trio

from reprise.actors.refiner.instructions import user_skill_places
from reprise.actors.trees import Trees
from reprise.events.home import Home
from reprise.events.values import Rights
from reprise.kernel_bridge.sandbox.host import Sandbox, open_sandbox

LINGER_S = 2.0  # so that the one opened to check a new session is still there for its first cell
Key = tuple[str, Rights, tuple[object, ...]]


class Workplace:
    """A sandbox, and who may be running code in it. What changes while nobody does is someone else's edit."""

    def __init__(self, sandbox: Sandbox, key: Key) -> None:
        self.sandbox, self.key = sandbox, key
        self.workers: set[object] = set()

    def enter(self, worker: object) -> None:
        if not self.workers:
            self.sandbox.accept_protected()
        self.workers.add(worker)

    def leave(self, worker: object) -> list[str]:
        """Nothing that the worker started runs any more. Returns what had to be undone."""
        undone = self.sandbox.undo_protected() if worker in self.workers else []
        self.workers.discard(worker)
        return undone


class Sandboxes:
    def __init__(self, home: Home, sockets: Path, trees: Trees, tasks: trio.Nursery) -> None:
        self._home, self._sockets, self._trees, self._tasks = home, sockets, trees, tasks
        self._open: dict[Key, Workplace] = {}
        self._opening: dict[Key, trio.Lock] = {}
        self._leases: Counter[Key] = Counter()

    @property
    def leases(self) -> int:
        return self._leases.total()

    def key(self, tree: str, rights: Rights) -> Key:
        """A sandbox keeps the files and values that it began with, so a new clone or a new token needs a new one."""
        paths = filter(os.path.exists, (rights.workspace, *rights.allow_read, *rights.allow_write))
        return (
            tree,
            rights,
            (*(os.stat(path).st_ino for path in paths), *map(self._trees.environ(tree).get, rights.env)),
        )

    @contextlib.asynccontextmanager
    async def lease(self, tree: str, rights: Rights) -> AsyncIterator[Workplace]:
        key = self.key(tree, rights)
        self._leases[key] += 1
        try:
            async with self._opening.setdefault(key, trio.Lock()):
                if key not in self._open:
                    sandbox = await open_sandbox(
                        rights,
                        environ=self._trees.environ(tree),
                        private=[self._home.folder, self._sockets],
                        # A read-only agent must not be able to plant code where a writing one will run it.
                        scratch=self._home.tree(tree) / ("scratch-read-only" if rights.read_only else "scratch"),
                        readable=[
                            self._home.store(tree).folder,
                            *user_skill_places(self._trees.environ(tree), rights.hidden),
                        ],
                        packages_in=self._home,
                    )
                    if sandbox.proxy:
                        self._tasks.start_soon(sandbox.proxy.serve)
                    self._open[key] = Workplace(sandbox, key)
            yield self._open[key]
        finally:
            self._leases[key] -= 1
            if not self._leases[key]:
                self._tasks.start_soon(self._close, key)

    async def _close(self, key: Key) -> None:
        try:
            await trio.sleep(LINGER_S)
        finally:
            if not self._leases[key]:
                del self._leases[key]
                self._opening.pop(key, None)
                if place := self._open.pop(key, None):
                    with trio.CancelScope(shield=True):
                        await place.sandbox.aclose()

"""Reports a kernel's snapshots to its session, in the order of their cells."""

from collections.abc import Awaitable, Callable

import trio

from reprise.events.errors import RepriseError
from reprise.events.kernel import VariablesSaved
from reprise.events.messages.base import Message
from reprise.events.messages.session import Deliver, SnapshotTaken
from reprise.events.values import Snapshot


class SnapshotReporter:
    def __init__(self, tell: Callable[[Message], None]) -> None:
        self.would_lose = False  # whether the latest snapshot lacks something that the kernel has
        self._tell = tell
        self._latest_reported = trio.Event()
        self._latest_reported.set()

    def add(self, tasks: trio.Nursery, cell: int, pending: Awaitable[Snapshot] | None) -> None:
        """Report the snapshot after this cell once it is whole. `pending` is None if there is no kernel."""
        earlier = self._latest_reported
        self._latest_reported = trio.Event()
        tasks.start_soon(self._report, cell, pending, earlier, self._latest_reported)

    async def wait(self) -> None:
        """Return once all have been reported. That has a bound, since each snapshot has one."""
        await self._latest_reported.wait()

    async def _report(
        self, cell: int, pending: Awaitable[Snapshot] | None, earlier: trio.Event, reported: trio.Event
    ) -> None:
        message: Message
        try:
            if pending is None:
                raise RepriseError("there is no kernel")
            snapshot = await pending
            message = SnapshotTaken(cell, snapshot)
            would_lose = bool(snapshot.lost)
        except RepriseError as error:
            message = Deliver([VariablesSaved(cell, error=str(error))], cell)
            would_lose = True
        await earlier.wait()
        self.would_lose = would_lose
        self._tell(message)
        reported.set()

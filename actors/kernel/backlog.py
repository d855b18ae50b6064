"""The requests that wait while a kernel is at work."""

from collections import deque

import trio

from reprise.events.messages.base import Message
from reprise.events.messages.kernel import Clear, Prepare, RunCell, Warm

MAX_WAITING = 16


class Backlog:
    """A queue that stays short however long a cell runs.

    A session has at most one RunCell and one Rest under way. The other requests come as often as its user likes,
    but between two cells one of each does the work of all.
    """

    def __init__(self) -> None:
        self._requests: deque[Message] = deque()
        self._receiver = trio.lowlevel.ParkingLot()

    def put(self, request: Message) -> None:
        index = self._find_repeated(request)
        if index is None:
            assert len(self._requests) < MAX_WAITING, "the session did not wait for its kernel"
            self._requests.append(request)
            self._receiver.unpark()
        elif isinstance(request, Prepare):  # only the latest setup counts
            self._requests[index] = request

    async def get(self) -> Message:
        if self._requests:
            await trio.lowlevel.checkpoint()
        else:
            await self._receiver.park()
        return self._requests.popleft()

    def _find_repeated(self, request: Message) -> int | None:
        """Return the index of a waiting request that this one repeats, with no cell in between."""
        if not isinstance(request, Prepare | Warm | Clear):
            return None
        for index in reversed(range(len(self._requests))):
            waiting = self._requests[index]
            if isinstance(waiting, RunCell):
                break
            if type(waiting) is type(request):
                return index
        return None

"""Following a tree as it works. Events come from the log, so none can be missed; the daemon only says when to look."""

import itertools
import math
import time
from collections.abc import Callable, Iterator

import msgspec

from reprise.events.errors import RepriseError
from reprise.events.messages.control import WantLive
from reprise.events.messages.journal import Watch
from reprise.events.record import Record
from reprise.events.views import Live
from reprise.tools.client import steering
from reprise.tools.client.connection import Client, DaemonGone


def follow(
    client: Client, tree: str, after: int, read: bool = True, timeout_s: float | None = None
) -> Iterator[Record]:
    """The tree's events as they are committed, until it is quiet."""
    return itertools.chain.from_iterable(batches(client, tree, after, read, timeout_s))


def batches(
    client: Client,
    tree: str,
    after: int,
    read: bool = True,
    timeout_s: float | None = None,
    until: Callable[[], bool] | None = None,
) -> Iterator[list[Record]]:
    """As `follow`, with the events that came together in one list. `until` takes the place of the tree being quiet."""
    deadline = time.monotonic() + (timeout_s or math.inf)
    revived = False

    def finished() -> bool:
        return until() if until else client.log.quiet(tree)

    while True:
        done = finished()
        last = client.log.last_id()
        if read:
            yield list(client.log.tree(tree, after, last))
        after = last
        if done:
            return
        if time.monotonic() > deadline:
            raise RepriseError(f"the session is still at work after {timeout_s:g} s")
        try:
            client.ask(Watch(after), start=False)
        except DaemonGone:
            if finished():
                continue
            if revived:
                raise RepriseError(f"the daemon has stopped: {client.last_words()}") from None
            revived = True  # its watchdog is gone too, so bring both back
            steering.wake(client, tree)


def live(client: Client, session: str) -> Live:
    """What the session's model or cell has put out that is not in the log yet."""
    return msgspec.convert(client.ask(WantLive(session), start=False), Live)

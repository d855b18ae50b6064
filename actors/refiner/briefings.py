"""What sessions and their cells are told of H."""

from collections.abc import Callable, Collection
from typing import TypeVar

import trio
from msgspec.structs import replace

from reprise.actors.refiner import threads
from reprise.actors.refiner.instruction_files import InstructionFiles
from reprise.actors.refiner.store import HarnessStore
from reprise.events.host_calls import ReadHarness
from reprise.events.learning import BriefingReceived, BriefingRequested
from reprise.events.messages.refiner import Caller
from reprise.projections import briefing
from reprise.projections.harness import Entry, Harness
from reprise.projections.ranking import rank

T = TypeVar("T")
FEW_ENTRIES = 50  # these are ranked in about the time that it takes to call a thread


class Briefings:
    def __init__(self, store: HarnessStore) -> None:
        self.store = store
        self.instruction_files = InstructionFiles(store)
        self._ranking = trio.Lock()  # one at a time, so that the next finds the index in the cache

    async def brief(self, caller: Caller, request: BriefingRequested) -> BriefingReceived:
        if request.since is None:
            return await self._whole(caller, request.query)
        return await self._news(caller, request.since)

    async def _whole(self, caller: Caller, query: str) -> BriefingReceived:
        files, skipped = await self.instruction_files.briefing(caller)
        harness = await self.store.current()
        upto = harness.last
        view = await self.store.view(caller, upto)
        entries = await self._ranked(view, briefing.briefing, view, query)
        text = "\n\n".join(filter(None, (files, entries)))
        return BriefingReceived(text, upto, tuple(skipped))

    async def _news(self, caller: Caller, since: int) -> BriefingReceived:
        harness = await self.store.current()
        upto = harness.last
        if since >= upto or caller.config.frozen_harness:
            return BriefingReceived("", upto)
        known = _written_by_cells(harness, caller, since)
        before = await self.store.view(caller, since)
        after = await self.store.view(caller, upto)
        return BriefingReceived(briefing.news(before, after, known), upto)

    async def read(self, caller: Caller, call: ReadHarness) -> list[Entry]:
        """Return one entry, the best matches of a query, or a list without contents."""
        if call.kind and call.name is not None:
            entry = await self.store.get(caller, (call.kind, call.name))
            return [entry] if entry else []
        view = await self.store.view(caller)
        entries = [entry for entry in view.values() if call.kind in (None, entry.kind)]
        if call.query is None:  # the kernel fetches what it uses
            return [replace(entry, content="") for entry in entries]
        return await self._ranked(entries, search, entries, call.query, call.limit)

    async def _ranked(self, entries: Collection[object], function: Callable[..., T], *arguments: object) -> T:
        """Call a function that ranks these entries, in a thread if they are many."""
        if len(entries) <= FEW_ENTRIES:
            return function(*arguments)
        async with self._ranking:
            return await threads.in_thread(self.store.runtime, function, *arguments)


def search(entries: list[Entry], query: str, limit: int) -> list[Entry]:
    best = list(rank(entries, query))[:limit]
    return [entry for score, entry in best if score]


def _written_by_cells(harness: Harness, caller: Caller, since: int) -> set[int]:
    """Return the versions that the session's own cells have written after that event."""
    versions: set[int] = set()
    for change in harness.by_tree.get(caller.tree, ()):
        if change.session == caller.session and change.source == "cell":
            versions.update(version for version, _ in change.edits if version > since)
    return versions

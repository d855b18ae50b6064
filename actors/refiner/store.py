"""The refiner's copy of H, and the only two ways in which it changes: by proposal and by the user's hand."""

import contextlib
from collections.abc import Container, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from reprise.actors.deciders import harness_checks
from reprise.actors.refiner.checks import run_doctests
from reprise.actors.refiner.transaction import Transaction
from reprise.actors.runtime import Runtime
from reprise.actors.secrets import redact_event
from reprise.events import harness as events
from reprise.events.config import Refining
from reprise.events.harness import (
    Amendment,
    Edit,
    HarnessProposed,
    InstructionsRead,
)
from reprise.events.messages.refiner import Caller
from reprise.events.record import Record
from reprise.events.storage.lineage import lineage
from reprise.projections.harness import NOW, Change, Entry, Harness, Key, View, Viewpoint, written


class HarnessStore:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.frozen = lru_cache(maxsize=8)(self._read_frozen)

    @cached_property
    def harness(self) -> Harness:
        return Harness(self.runtime.log.stream(events.STREAM))

    def _read_frozen(self, tree: str, digest: str) -> View:
        edits = msgspec.json.decode(self.runtime.home.store(tree).path(digest).read_bytes(), type=list[Edit])
        return {(edit.kind, edit.name): entry for edit in edits if (entry := written(0, edit))}

    def who(self, caller: Caller) -> Viewpoint:
        return Viewpoint(caller.project, caller.tree)

    def view(self, caller: Caller, at: int = NOW) -> View:
        digest = caller.config.frozen_harness
        return self.frozen(caller.tree, digest) if digest else self.harness.view(self.who(caller), at)

    def get(self, caller: Caller, key: Key) -> Entry | None:
        return self.view(caller).get(key) if caller.config.frozen_harness else self.harness.get(self.who(caller), key)

    def cited(self, caller: Caller, id: int) -> Record | None:
        """That event, if it is one of this tree or of the past that the caller was forked from."""
        log = self.runtime.log
        found = [
            record
            for record in filter(None, [log.record(id)])
            if (row := log.session(record.session)) and row.tree == caller.tree
        ]
        first = found[0] if found else next(lineage(log, caller.session, after=id - 1), None)
        return first if first and first.id == id else None

    async def vet(self, caller: Caller, edits: Sequence[Edit]) -> None:
        def in_tree(id: int) -> bool:
            return self.cited(caller, id) is not None

        def check() -> None:
            harness_checks.check_proposal(self.harness, self.who(caller), edits, caller.config.refine, in_tree)

        if caller.config.frozen_harness:
            raise harness_checks.Refused("this run uses a frozen harness, which cannot be changed")
        check()
        if new := {edit.name: edit.content for edit in edits if edit.kind == "skill" and edit.content}:
            skills = {name: entry.content for (kind, name), entry in self.view(caller).items() if kind == "skill"}
            for name in new:
                await run_doctests(self.runtime, caller, name, skills | new)
            check()  # H may have moved meanwhile

    async def propose(
        self,
        caller: Caller,
        source: Literal["cell", "refiner"],
        summary: str,
        edits: Sequence[Edit],
        cause: int,
        draft: int = 0,
    ) -> Change:
        event = HarnessProposed(caller.project, caller.tree, caller.session, source, summary[:500], tuple(edits))
        event = redact_event(event, self.runtime.secrets(caller.tree, caller.config))
        try:
            await self.vet(caller, event.edits)
        except harness_checks.Refused as refusal:
            await self.amend(replace(event, refused=str(refusal)), cause)
            raise
        return await self.amend(replace(event, joins=harness_checks.joinable(self.harness, draft)), cause)

    async def amend(self, event: Amendment, cause: int | None = None) -> Change:
        """Check one change to H, and commit it."""
        with self.transaction() as transaction:
            change = transaction.amend(event, cause)
        await self.runtime.commit([])
        assert change
        return change

    async def propose_file(self, event: HarnessProposed, rules: Refining) -> None:
        try:
            harness_checks.check_forbidden(event.edits[0], rules)
        except harness_checks.Refused as refusal:
            event = replace(event, refused=str(refusal))
        await self.amend(event, None)

    async def note(self, event: InstructionsRead) -> None:
        self.harness.apply(record := self.runtime.stamp(events.STREAM, event))
        await self.runtime.commit([record])

    @contextlib.contextmanager
    def transaction(self, newcomers: Container[str] = ()) -> Iterator[Transaction]:
        """The block's events go to the journal together, or if it raises not at all.

        It must not await. So no two changes can both pass the same check, and ids reach the log in order.
        """
        transaction = Transaction(self.runtime, self.harness, newcomers)
        try:
            yield transaction
        except BaseException:
            if transaction.records:  # H is ahead of the log, so it is folded again
                del self.harness
            raise
        transaction.send()

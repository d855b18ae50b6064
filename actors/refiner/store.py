"""The refiner's copy of H, and the only two ways in which it changes: by proposal and by the user's hand."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Literal

import msgspec
from msgspec.structs import replace

from reprise.actors import addresses
from reprise.actors.addresses import JOURNAL
from reprise.actors.deciders import harness_checks
from reprise.actors.refiner.checks import run_doctests
from reprise.actors.runtime import Runtime
from reprise.actors.secrets import redact_event
from reprise.events import harness as events
from reprise.events.config import Refining
from reprise.events.harness import (
    Amendment,
    Edit,
    HarnessChanged,
    HarnessForked,
    HarnessJudged,
    HarnessProposed,
    HarnessRolledBack,
    InstructionsRead,
)
from reprise.events.learning import ChangeReported, HarnessMoved
from reprise.events.messages.journal import Append
from reprise.events.messages.refiner import Caller
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.events.session import BUSY, MessageSent
from reprise.events.storage.lineage import lineage
from reprise.projections.briefing import report
from reprise.projections.harness import NOW, Change, Entry, Harness, Key, Step, View, Viewpoint, written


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
            await self._commit(replace(event, refused=str(refusal)), cause)
            raise
        return await self._commit(replace(event, joins=harness_checks.joinable(self.harness, draft)), cause)

    async def amend(self, event: Amendment, cause: int | None = None, tell: bool = True) -> Change:
        """Without `tell`, the letter to the change's session waits in the outbox."""
        if isinstance(event, HarnessJudged):
            event = harness_checks.judge(self.harness, event)
        elif isinstance(event, HarnessChanged | HarnessRolledBack):
            harness_checks.check_amendment(self.harness, event, self.runtime.log.last_id())
        change = await self._commit(event, cause, tell)
        while isinstance(event, HarnessJudged) and (verdicts := harness_checks.released(self.harness, event)):
            await self.amend(verdicts[0], cause, tell)
        return change

    async def propose_file(self, event: HarnessProposed, rules: Refining) -> None:
        try:
            harness_checks.check_forbidden(event.edits[0], rules)
        except harness_checks.Refused as refusal:
            event = replace(event, refused=str(refusal))
        await self._commit(event, None)

    async def note(self, event: HarnessForked | InstructionsRead) -> None:
        self.harness.apply(record := self.runtime.stamp(events.STREAM, event))
        await self.runtime.commit([record])

    async def _commit(self, event: Amendment, cause: int | None, tell: bool = True) -> Change:
        """There is no await between a check and this `apply`, so no two changes can both pass the same check."""
        runtime, harness = self.runtime, self.harness
        records = [record := runtime.stamp(events.STREAM, event, cause)]
        harness.apply(record)
        change = harness.changes[getattr(event, "change", 0) or getattr(event, "joins", 0) or record.id]
        if change.session and change.status != "refused" and runtime.log.sessions(id=change.session):
            steps = self._added(change, event) if isinstance(event, HarnessProposed) else harness.steps(change)
            news = ChangeReported(change.id, change.status, change.source, change.reason, report(change, steps))
            records.append(runtime.stamp(events.STREAM, MessageSent(change.session, news), record.id))
        # Whatever a session logs on hearing of this lands later in the log, so it need not wait for the commit.
        runtime.post.send(JOURNAL, Append(records))
        for letter in records[1:] if tell else ():
            runtime.forward(letter)
        for row in runtime.log.sessions(statuses=BUSY):  # an idle session asks when it next wakes
            if row.tree == change.tree or (
                change.status == "accepted" and (row.project == change.project or not change.tree)
            ):
                runtime.post.offer(addresses.session(row.id), Deliver([HarnessMoved()]))
        await runtime.commit([])
        return change

    def _added(self, change: Change, event: HarnessProposed) -> list[Step]:
        return self.harness.steps(replace(change, edits=change.edits[-len(event.edits) :]))

"""Changes to H and other events that are committed together, and the news that sessions get of them."""

from collections.abc import Container, Mapping

from msgspec.structs import replace

from reprise.actors import addresses
from reprise.actors.deciders.refiner import harness_checks, harness_verdicts
from reprise.actors.runtime import Runtime
from reprise.events.base import Event
from reprise.events.harness import (
    STREAM,
    HarnessChanged,
    HarnessForked,
    HarnessJudged,
    HarnessProposed,
    HarnessRolledBack,
    InstructionsRead,
)
from reprise.events.learning import ChangeReported, HarnessMoved
from reprise.events.messages.journal import Append
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.events.session import BUSY, MessageSent
from reprise.projections.briefing import report
from reprise.projections.harness import Change, Harness

ChangeEvent = HarnessChanged | HarnessProposed | HarnessJudged | HarnessRolledBack


class Transaction:
    """`newcomers` are sessions that this transaction creates or rewinds. Their tree's actor sends their letters."""

    def __init__(self, runtime: Runtime, harness: Harness, newcomers: Container[str]) -> None:
        self.runtime = runtime
        self.harness = harness
        self.newcomers = newcomers
        self.records: list[Record] = []
        self.letters: list[Record] = []
        self.changes: list[Change] = []

    def add(self, stream: str, event: Event, cause: int | None = None) -> Record:
        record = self.runtime.stamp(stream, event, cause)
        self.records.append(record)
        return record

    def note(self, event: HarnessForked | InstructionsRead) -> None:
        """Apply to H an event that is no change, and so needs no check."""
        self.harness.apply(self.add(STREAM, event))

    def amend(self, event: ChangeEvent, cause: int | None = None) -> Change:
        """Check an event of the harness stream and apply it to H. Return the change that it makes or concerns."""
        harness = self.harness
        if isinstance(event, HarnessJudged):
            event = harness_verdicts.judge(harness, event)
        elif isinstance(event, HarnessChanged | HarnessRolledBack):
            harness_checks.check_amendment(harness, event, self.runtime.log.last_id())
        record = self.add(STREAM, event, cause)
        harness.apply(record)
        change = harness.changes[_change_id(event) or record.id]
        self.changes.append(change)
        self._report(change, event, record.id)
        return change

    def settle(
        self,
        verdict: HarnessJudged,
        objections: Mapping[int, HarnessJudged],
        cause: int | None = None,
    ) -> Change:
        """Apply a verdict, and then accept the changes that only waited for it.

        `objections` has another verdict for each of those that the present rules do not let through.
        """
        change = self.amend(verdict, cause)
        for acceptance in harness_verdicts.released(self.harness, change):
            self.settle(objections.get(acceptance.change, acceptance), objections, cause)
        return change

    def _report(self, change: Change, event: ChangeEvent, cause: int) -> None:
        """Write to the session that proposed the change."""
        session = change.session
        if not session or change.status == "refused":
            return
        if session not in self.newcomers and not self.runtime.log.sessions(id=session):
            return
        shown = change
        if isinstance(event, HarnessProposed):  # only what it adds to the change
            added = change.edits[-len(event.edits) :]
            shown = replace(change, edits=added)
        text = report(change, self.harness.steps(shown))
        news = ChangeReported(change.id, change.status, change.source, change.reason, text)
        letter = self.add(STREAM, MessageSent(session, news), cause)
        if session not in self.newcomers:
            self.letters.append(letter)

    def send(self) -> None:
        """Hand the records to the journal, and tell the sessions.

        Whatever a session logs on hearing of this lands later in the log, so it need not wait for the commit.
        """
        runtime = self.runtime
        runtime.post.send(addresses.JOURNAL, Append(self.records))
        for letter in self.letters:
            runtime.forward(letter)
        for row in runtime.log.sessions(statuses=BUSY):  # an idle session asks when it next wakes
            if any(_concerns(change, row.tree, row.project) for change in self.changes):
                runtime.post.offer(addresses.session(row.id), Deliver([HarnessMoved()]))


def _change_id(event: ChangeEvent) -> int:
    """Return the earlier change that an event concerns, or 0 if it begins one."""
    if isinstance(event, HarnessJudged):
        return event.change
    if isinstance(event, HarnessProposed):
        return event.joins
    return 0


def _concerns(change: Change, tree: str, project: str) -> bool:
    """Return whether a change may have moved the H of that tree. The user's own may be to the user's scope."""
    if change.tree == tree:
        return True
    return change.status == "accepted" and (change.project == project or not change.tree)

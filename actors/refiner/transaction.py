"""Changes to H and other events that are committed together, and the news that sessions get of them."""

from collections.abc import Container

from msgspec.structs import replace

from reprise.actors import addresses
from reprise.actors.deciders import harness_checks
from reprise.actors.runtime import Runtime
from reprise.events.base import Event
from reprise.events.harness import (
    STREAM,
    Amendment,
    HarnessChanged,
    HarnessForked,
    HarnessJudged,
    HarnessProposed,
    HarnessRolledBack,
)
from reprise.events.learning import ChangeReported, HarnessMoved
from reprise.events.messages.journal import Append
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.events.session import BUSY, MessageSent
from reprise.projections.briefing import report
from reprise.projections.harness import Change, Harness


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

    def amend(self, event: Amendment, cause: int | None = None) -> Change | None:
        """Check an event of the harness stream and apply it to H. Returns the change that it makes or concerns."""
        harness = self.harness
        if isinstance(event, HarnessJudged):
            event = harness_checks.judge(harness, event)
        elif isinstance(event, HarnessChanged | HarnessRolledBack):
            harness_checks.check_amendment(harness, event, self.runtime.log.last_id())
        record = self.add(STREAM, event, cause)
        harness.apply(record)
        if isinstance(event, HarnessForked):
            return None
        change = harness.changes[_change_id(event) or record.id]
        self.changes.append(change)
        self._report(change, event, record.id)
        while isinstance(event, HarnessJudged) and (verdicts := harness_checks.released(harness, event)):
            self.amend(verdicts[0], cause)
        return change

    def _report(self, change: Change, event: Amendment, cause: int) -> None:
        """Write to the session that proposed the change."""
        session = change.session
        if not session or change.status == "refused":
            return
        if session not in self.newcomers and not self.runtime.log.sessions(id=session):
            return
        shown = change
        if isinstance(event, HarnessProposed):  # only what it adds to the change
            shown = replace(change, edits=change.edits[-len(event.edits) :])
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


def _change_id(event: Amendment) -> int:
    """The earlier change that an event concerns, or 0 if it begins one."""
    if isinstance(event, HarnessJudged):
        return event.change
    if isinstance(event, HarnessProposed):
        return event.joins
    return 0


def _concerns(change: Change, tree: str, project: str) -> bool:
    if change.tree == tree:
        return True
    return change.status == "accepted" and (change.project == project or not change.tree)

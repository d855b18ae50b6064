"""How long a session has worked since the user last spoke."""

from reprise.events.record import Record
from reprise.events.session import BUSY, BranchStarted, MessageReceived, StatusChanged
from reprise.projections.part import StatePart


class Stopwatch(StatePart):
    banked_s: float = 0.0
    since: float | None = None  # None while it stands still

    def leave_out(self, gap_s: float) -> None:
        if self.since is not None:
            self.since += gap_s

    def on_status_changed(self, event: StatusChanged, record: Record) -> None:
        if self.since is not None:
            self.banked_s += record.time - self.since
        if event.status in BUSY:
            self.since = record.time
        else:
            self.since = None

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.banked_s = 0.0
        self.since = None

    def on_message_received(self, event: MessageReceived, record: Record) -> None:
        if event.sender != "user":
            return
        self.banked_s = 0.0
        if self.since is not None:
            self.since = record.time

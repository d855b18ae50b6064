"""How long a session has worked since the user last spoke."""

import msgspec

from reprise.events.record import Record
from reprise.events.session import BUSY, BranchStarted, MessageReceived, StatusChanged


class Stopwatch(msgspec.Struct):
    banked_s: float = 0.0
    since: float | None = None

    def on_status_changed(self, event: StatusChanged, record: Record) -> None:
        if self.since is not None:
            self.banked_s += record.time - self.since
        self.since = record.time if event.status in BUSY else None

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.banked_s, self.since = 0.0, None

    def on_message_received(self, event: MessageReceived, record: Record) -> None:
        if event.sender == "user":
            self.banked_s, self.since = 0.0, None if self.since is None else record.time

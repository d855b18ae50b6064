"""A session's heartbeats and schedules."""

import msgspec

from reprise.events.autonomy import (
    Timer,
    TimerCancelled,
    TimerFired,
    TimerSet,
)
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    ContinueRequested,
    MessageReceived,
    StopRequested,
)


class Timers(msgspec.Struct):
    all: dict[int, Timer] = {}  # `at` is when each fires next
    paused: bool = False

    def on_timer_set(self, event: TimerSet, record: Record) -> None:
        self.all[record.id], self.paused = event.timer, False

    def on_timer_cancelled(self, event: TimerCancelled, record: Record) -> None:
        del self.all[event.timer]

    def on_timer_fired(self, event: TimerFired, record: Record) -> None:
        if event.next is None:
            del self.all[event.timer]
        else:
            self.all[event.timer] = msgspec.structs.replace(self.all[event.timer], at=event.next)

    def on_stop_requested(self, event: StopRequested | BranchStarted, record: Record) -> None:
        self.paused = True

    def on_message_received(self, event: MessageReceived | ContinueRequested, record: Record) -> None:
        if isinstance(event, ContinueRequested) or event.sender in ("user", "parent"):
            self.paused = False

    on_branch_started, on_continue_requested = on_stop_requested, on_message_received

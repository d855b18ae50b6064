"""A session's heartbeats and schedules."""

from msgspec.structs import replace

from reprise.events.autonomy import ScheduleRead, Timer, TimerCancelled, TimerFired, TimerSet
from reprise.events.record import Record
from reprise.events.session import BranchStarted, ContinueRequested, MessageReceived, StopRequested
from reprise.projections.part import StatePart


class Timers(StatePart):
    all: dict[int, Timer] = {}  # `at` is when each fires next
    readings: dict[int, ScheduleRead] = {}  # of cron schedules that are due
    paused: bool = False

    def unread(self, now: float) -> list[int]:
        """The cron schedules that are due, and cannot fire until the calendar has been read for them."""
        due = [id for id, timer in self.all.items() if timer.cron and timer.at <= now]
        return [id for id in due if not self._has_reading(id, now)]

    def _has_reading(self, id: int, now: float) -> bool:
        reading = self.readings.get(id)
        if reading is None:
            return False
        return reading.next is None or now < reading.next

    def on_timer_set(self, event: TimerSet, record: Record) -> None:
        self.all[record.id] = event.timer
        self.paused = False

    def on_schedule_read(self, event: ScheduleRead, record: Record) -> None:
        self.readings[event.timer] = event

    def on_timer_cancelled(self, event: TimerCancelled, record: Record) -> None:
        del self.all[event.timer]
        self.readings.pop(event.timer, None)

    def on_timer_fired(self, event: TimerFired, record: Record) -> None:
        self.readings.pop(event.timer, None)
        if event.next is None:
            del self.all[event.timer]
        else:
            self.all[event.timer] = replace(self.all[event.timer], at=event.next)

    def on_stop_requested(self, event: StopRequested | BranchStarted, record: Record) -> None:
        self.paused = True

    on_branch_started = on_stop_requested

    def on_message_received(self, event: MessageReceived, record: Record) -> None:
        if event.sender in ("user", "parent"):
            self.paused = False

    def on_continue_requested(self, event: ContinueRequested, record: Record) -> None:
        self.paused = False

"""A session's model calls that have not ended."""

import msgspec

from reprise.events.model import (
    CallDenied,
    CallDropped,
    CallGranted,
    CallPlanned,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    RetryScheduled,
    Usage,
)
from reprise.events.record import Record
from reprise.events.session import BranchStarted


class Call(msgspec.Struct):
    plan: CallPlanned
    failing_since: float = 0.0
    attempts: int = 0
    reserved: Usage = Usage()
    request: int | None = None  # the `model_requested` event, while it is on the wire
    dropped: bool = False


class Calls(msgspec.Struct):
    open: dict[int, Call] = {}
    main: int | None = None  # the turn or the compaction: a session has one at a time
    ended: Call | None = None  # the one that the last reply, failure or denial was for
    parked: bool = False
    answered: bool = False  # the service has worked at least once

    def on_call_planned(self, event: CallPlanned, record: Record) -> None:
        self._open(record.id, Call(event))

    def on_call_granted(self, event: CallGranted, record: Record) -> None:
        if call := self.open.get(event.call):
            call.reserved = event.reserved

    def on_model_requested(self, event: ModelRequested, record: Record) -> None:
        self.open[event.call].request = record.id
        self.parked = False

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        self._end(event.call)
        self.answered = True

    def on_model_failed(self, event: ModelFailed, record: Record) -> None:
        self._end(event.call)

    def on_call_denied(self, event: CallDenied, record: Record) -> None:
        self._end(event.call)

    def on_retry_scheduled(self, event: RetryScheduled, record: Record) -> None:
        assert self.ended
        since = self.ended.failing_since if self.ended.attempts and event.at > record.time else record.time
        self._open(event.call, Call(self.ended.plan, since, event.attempt))
        self.parked = event.at - record.time > 60

    def on_call_dropped(self, event: CallDropped, record: Record) -> None:
        if (call := self.open.get(event.call)) and call.request:
            call.dropped = True  # it stays until the actor reports what it cost
        else:
            self._end(event.call)

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.open, self.main, self.parked = {}, None, False

    def _open(self, id: int, call: Call) -> None:
        self.open[id] = call
        if call.plan.purpose in ("turn", "compact"):
            self.main = id

    def _end(self, id: int) -> None:
        self.ended = self.open.pop(id, None)
        if id == self.main:
            self.main, self.parked = None, False
        self.parked = self.parked and any(call.attempts and not call.request for call in self.open.values())

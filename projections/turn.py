"""Where a session is in its turn."""

import msgspec

from reprise.events.model import ModelReplied
from reprise.events.record import Record
from reprise.events.session import (
    BUSY,
    BranchStarted,
    SessionResumed,
    SessionSetAside,
    SessionSuspended,
    Status,
    StatusChanged,
    StopRequested,
    TextAppended,
    TurnEnded,
    TurnHalted,
)
from reprise.projections.conversation import usable


class Turn(msgspec.Struct):
    open: bool = False
    reply: ModelReplied | None = None  # the model's last word, when it called no tool
    nudges: list[str] = []  # corrections since the model last ran a cell or was spoken to
    halting: TurnHalted | None = None
    stopped: bool = False  # even if it was idle then, since a task in its kernel may still call the host
    ended: TurnEnded | None = None
    status: Status = "idle"
    steps: int = 0
    resumes: int = 0  # since the model last replied

    @property
    def busy(self) -> bool:
        return self.status in (*BUSY, "suspended")

    @property
    def halted(self) -> bool:
        """Nothing but a word from the user or the parent starts another turn."""
        return bool(self.halting or self.stopped or (not self.open and self.ended and self.ended.status != "done"))

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        self.open, self.reply, self.stopped = True, None, False
        self.nudges = [*self.nudges, event.nudge] if event.nudge else []

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        self.resumes = 0
        if event.purpose == "turn":
            self.steps += 1
            if any(block["type"] == "tool_use" for block in usable(event)):
                self.nudges = []
            else:
                self.reply = event

    def on_stop_requested(self, event: StopRequested, record: Record) -> None:
        self.stopped = True

    def on_turn_halted(self, event: TurnHalted, record: Record) -> None:
        self.halting = event

    def on_turn_ended(self, event: TurnEnded, record: Record) -> None:
        self.open, self.reply, self.halting, self.ended, self.resumes = False, None, None, event, 0

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.open, self.reply, self.halting, self.ended, self.stopped, self.resumes = False, None, None, None, True, 0
        self.status = "suspended"  # whatever it was then, the next status is logged anew

    def on_status_changed(self, event: StatusChanged, record: Record) -> None:
        self.status = event.status

    def on_session_resumed(self, event: SessionResumed, record: Record) -> None:
        self.resumes += self.open and self.status == "running"  # one that was only waiting is not to blame

    def on_session_set_aside(self, event: SessionSetAside, record: Record) -> None:
        self.status, self.ended = "suspended", TurnEnded("failed", event.reason)

    def on_session_suspended(self, event: SessionSuspended, record: Record) -> None:
        self.status, self.resumes = "suspended", 0

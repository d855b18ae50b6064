"""A compaction that is wanted or under way."""

from reprise.events.host_calls import Compact
from reprise.events.kernel import HostCalled
from reprise.events.model import ModelReplied
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    CompactionFailed,
    CompactionRequested,
    CompactionStarted,
    ContextOpened,
    TurnHalted,
)
from reprise.projections.part import StatePart


def is_summary(reply: ModelReplied) -> bool:
    return bool(reply.text) and reply.stop not in ("tool_use", "refusal")


class Compaction(StatePart):
    wanted: str | None = None  # the instructions
    running: CompactionStarted | None = None
    summary: str = ""
    pieces: int = 0  # how many have been summarised
    attempts: int = 0  # since the model last took a step

    def on_compaction_requested(self, event: CompactionRequested, record: Record) -> None:
        self.wanted = event.instructions

    def on_host_called(self, event: HostCalled, record: Record) -> None:
        if isinstance(event.call, Compact):
            self.wanted = event.call.instructions

    def on_compaction_started(self, event: CompactionStarted, record: Record) -> None:
        self.wanted = None
        self.running = event
        self.summary = ""
        self.pieces = 0
        self.attempts += 1

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        if event.purpose == "turn":
            self.attempts = 0
        elif event.purpose == "compact" and is_summary(event):
            self.summary = event.text
            self.pieces += 1

    def on_context_opened(self, event: ContextOpened, record: Record) -> None:
        self.running = None

    def on_compaction_failed(self, event: CompactionFailed | TurnHalted | BranchStarted, record: Record) -> None:
        self.wanted = None
        self.running = None
        self.attempts = 0

    on_turn_halted = on_compaction_failed
    on_branch_started = on_compaction_failed

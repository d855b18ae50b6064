"""Messages that have arrived and that the model has not seen."""

import msgspec

from reprise.events.autonomy import GoalSet, TimerFired, TimerRequested
from reprise.events.kernel import CellFinished, CellStarted, UserCellRequested
from reprise.events.learning import ChangeReported
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    ChildAnswered,
    ConfigChanged,
    ContextReplaced,
    ContinueRequested,
    MessageReceived,
    SessionCreated,
    StopRequested,
    TextAppended,
    TurnHalted,
)
from reprise.projections.conversation import result_text


class Inbox(msgspec.Struct):
    waiting: dict[int, MessageReceived] = {}
    orders: set[int] = set()  # the waiting ones that start a turn even in a halted session
    instructions: dict[int, MessageReceived] = {}  # all that the user or the parent has said, and the model has seen
    receipts: set[int | str | None] = set()  # the letters and client keys that have arrived
    from_parent: int = 0  # the parent's latest message
    hops: int = 0  # how many messages between agents led to what the model last read
    user_code: str | None = None
    answer_hops: dict[int, int] = {}

    def on_message_received(self, event: MessageReceived, record: Record) -> None:
        self.waiting[record.id] = event
        self.receipts.add(event.key or record.cause)
        if event.sender in ("user", "parent"):
            self.orders.add(record.id)
        if event.sender == "parent":
            self.from_parent = record.cause or 0

    def on_context_replaced(self, event: ContextReplaced, record: Record) -> None:
        self.waiting[record.id] = MessageReceived(
            "harness", f"The user gave you a new context. {event.context.preview}"
        )

    def on_change_reported(self, event: ChangeReported, record: Record) -> None:
        self.receipts.add(record.cause)
        if event.status == "rejected":
            text = f"Your change {event.change} to the harness was rejected, and is withdrawn: {event.reason}"
            self.waiting[record.id] = MessageReceived("harness", text)

    def on_timer_requested(self, event: TimerRequested | UserCellRequested, record: Record) -> None:
        self.receipts.add(event.key)

    on_user_cell_requested = on_timer_requested

    def on_cell_started(self, event: CellStarted, record: Record) -> None:
        self.user_code = None if event.tool_use else event.code

    def on_cell_finished(self, event: CellFinished, record: Record) -> None:
        if self.user_code is not None:
            text = f"The user ran this in your kernel:\n{self.user_code}\nIts result: {result_text(record.id, event)}"
            self.waiting[record.id] = MessageReceived("harness", text)

    def on_timer_fired(self, event: TimerFired, record: Record) -> None:
        self.waiting[record.id] = MessageReceived("event", event.text)
        self.orders.add(record.id)

    def on_goal_set(self, event: GoalSet, record: Record) -> None:
        text = "What the user asks next is a lasting goal: work on it until you call goal.complete(summary) or goal.blocked(reason)."
        self.waiting[record.id] = MessageReceived("harness", text if event.text else "The user has dropped your goal.")

    def on_continue_requested(self, event: ContinueRequested, record: Record) -> None:
        text = "The user asks you to carry on from where you stopped. If a limit stopped you, there is now room again."
        self.waiting[record.id] = MessageReceived("harness", text)
        self.orders.add(record.id)

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        hops = [self.answer_hops.pop(id) for id in event.delivered if id in self.answer_hops]
        for id in event.delivered:
            self.orders.discard(id)
            if (message := self.waiting.pop(id, None)) and message.sender != "harness":
                hops.append(message.hops)
                if message.sender in ("user", "parent"):
                    self.instructions[id] = message
        self.hops = max(hops, default=self.hops)

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.orders, self.from_parent = set(), 0
        self.waiting[record.id] = MessageReceived("harness", event.notice)

    def on_turn_halted(self, event: TurnHalted, record: Record) -> None:
        self.orders = set()

    def on_child_answered(self, event: ChildAnswered, record: Record) -> None:
        self.receipts.add(record.cause)
        self.answer_hops[record.id] = event.hops

    def on_session_created(self, event: SessionCreated | ConfigChanged | StopRequested, record: Record) -> None:
        self.receipts.add(record.cause)

    on_config_changed = on_stop_requested = on_session_created

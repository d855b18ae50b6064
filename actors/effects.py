"""What a session does in the world for each event that it logs.

A handler runs just after its event is applied, so it takes what it needs from the state then. What it returns is
called once the event is on disk. What it does at once, such as asking the ledger, is no effect.
"""

from collections.abc import Awaitable, Callable
from functools import partial

import trio

from reprise.actors import addresses
from reprise.actors.addresses import REFINER
from reprise.actors.deciders.budget import reservation
from reprise.actors.jobs import run_job
from reprise.actors.models.exchange import Exchange, exchange_for
from reprise.actors.runtime import Runtime
from reprise.events import autonomy, kernel, learning, model, session
from reprise.events.base import Event, handlers
from reprise.events.messages.base import Message
from reprise.events.messages.files import McpCall
from reprise.events.messages.kernel import Answer, Clear, Interrupt, Prepare, RunCell, Warm
from reprise.events.messages.ledger import Observe
from reprise.events.messages.refiner import Caller, RefinerTask
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.projections.session import Session

Effect = Callable[[], object]


class Effects:
    def __init__(self, runtime: Runtime, state: Session, tasks: trio.Nursery) -> None:
        self.runtime, self.post, self.state, self.tasks = runtime, runtime.post, state, tasks
        self.kernel = addresses.kernel(state.id)
        self.ledger = addresses.ledger(state.setup.tree)
        self.files = addresses.files(state.setup.tree)
        self.mcp = addresses.mcp(state.setup.tree)
        self.under_way: dict[int, trio.CancelScope] = {}  # model calls and jobs
        self.thinking: Exchange | None = None  # the latest turn's
        self.unshown: list[Record] = []
        self.has_kernel = False

    def of(self, record: Record) -> Effect | None:
        handler = _HANDLERS.get(type(record.event))
        return handler(self, record.event, record) if handler else None

    def caller(self) -> Caller:
        return Caller(self.state.id, self.state.setup.tree, self.state.setup.project, self.state.config)

    def preparation(self) -> Prepare:
        return Prepare(self.state.config, self.state.setup.context)

    def show_ledger(self, record: Record) -> None:
        """The ledger already holds what it has granted, so news of that can wait until the request has left."""
        self.unshown.append(record)
        if not isinstance(record.event, model.CallGranted | model.ModelRequested):
            self.post.send(self.ledger, Observe(self.unshown))
            self.unshown = []

    def reserve(self, call: int) -> None:
        self.post.send(self.ledger, reservation(self.state, call))

    def _to_kernel(self, message: Message) -> Effect:
        self.has_kernel |= isinstance(message, RunCell | Warm)
        return partial(self.post.offer, self.kernel, message)

    def _start(self, id: int, cause: int, work: Callable[[trio.CancelScope], Awaitable[Event]]) -> Effect:
        async def run() -> None:
            outcome = await work(self.under_way[id])
            del self.under_way[id]
            self.post.offer(addresses.session(self.state.id), Deliver([outcome], cause))

        self.under_way[id] = trio.CancelScope()
        return partial(self.tasks.start_soon, run)

    def _cancel(self, id: int) -> Effect | None:
        return self.under_way[id].cancel if id in self.under_way else None

    def on_call_planned(self, event: model.CallPlanned, record: Record) -> None:
        self.reserve(record.id)

    def on_retry_scheduled(self, event: model.RetryScheduled, record: Record) -> None:
        self.reserve(event.call)

    def on_model_requested(self, event: model.ModelRequested, record: Record) -> Effect:
        exchange = exchange_for(self.state, event, record.id, self.runtime.trees.environ(self.state.setup.tree))
        self.thinking = exchange if event.purpose == "turn" else self.thinking
        return self._start(event.call, record.id, partial(self.runtime.models.call, event.call, exchange))

    def on_call_dropped(self, event: model.CallDropped, record: Record) -> Effect | None:
        return self._cancel(event.call)

    def on_job_started(self, event: autonomy.JobStarted, record: Record) -> Effect:
        return self._start(record.id, record.id, partial(run_job, self.runtime, self.caller(), record.id, event))

    def on_job_killed(self, event: autonomy.JobKilled, record: Record) -> Effect | None:
        return self._cancel(event.job)

    def on_cell_started(self, event: kernel.CellStarted, record: Record) -> Effect:
        return self._to_kernel(RunCell(record.id, event.code))

    def on_cell_interrupted(self, event: kernel.CellInterrupted, record: Record) -> Effect:
        return self._to_kernel(Interrupt(event.cell))

    def on_host_answered(self, event: kernel.HostAnswered | kernel.HostRead, record: Record) -> Effect:
        return self._to_kernel(Answer(event.ticket, event.value, event.error))

    def on_config_changed(self, event: session.ConfigChanged | session.ContextReplaced, record: Record) -> Effect:
        return self._to_kernel(self.preparation())

    def on_mcp_call_started(self, event: kernel.McpCallStarted, record: Record) -> Effect:
        workspace = self.state.config.rights.workspace
        return partial(self.post.send, self.mcp, McpCall(self.state.id, event.ticket, workspace, event.call))

    def on_host_call_cancelled(self, event: kernel.HostCallCancelled, record: Record) -> Effect | None:
        if event.ticket not in self.state.kernel.mcp_calls:
            return None
        return partial(self.post.offer, self.mcp, McpCall(self.state.id, event.ticket))

    def on_stop_requested(self, event: session.StopRequested, record: Record) -> Effect:
        tickets = list(self.state.kernel.mcp_calls)

        def stop() -> None:
            for ticket in tickets:
                self.post.offer(self.mcp, McpCall(self.state.id, ticket))
            self.post.offer(self.kernel, Clear())

        return stop

    def on_briefing_requested(self, event: learning.BriefingRequested, record: Record) -> None:
        self.post.send(REFINER, RefinerTask(self.caller(), record))

    def on_refinement_started(self, event: Event, record: Record) -> Effect:
        return partial(self.post.send, REFINER, RefinerTask(self.caller(), record))

    def on_turn_halted(self, event: session.TurnHalted, record: Record) -> Effect | None:
        return (
            self.on_refinement_started(event, record)
            if event.status == "stopped" and self.state.learning.errands
            else None
        )

    def on_message_sent(self, event: session.MessageSent, record: Record) -> Effect:
        return partial(self.runtime.forward, record)

    def on_session_resumed(self, event: session.SessionResumed, record: Record) -> Effect | None:
        """The crash may have come before the first checkpoint."""
        return None if self.state.turn.steps or self.state.setup.parent else self._to_kernel(Warm(record.id))

    def on_status_changed(self, event: session.StatusChanged, record: Record) -> Effect | None:
        if event.status == "running" and (self.state.turn.steps or not self.state.setup.parent):
            return self._to_kernel(Warm(record.cause or 0))
        return None if self.state.turn.busy else lambda: None  # a command may be waiting for this commit

    on_host_read, on_context_replaced = on_host_answered, on_config_changed
    on_review_started = on_question_answered = on_refinement_started


_HANDLERS = handlers(Effects)

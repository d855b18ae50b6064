"""The session actor: it gives inputs to the deciders, has the journal commit the result, and performs the effects."""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import trio
from msgspec.structs import replace

from reprise.actors import reads
from reprise.actors.deciders.budget import reservation
from reprise.actors.deciders.session import advance, recovery, wake_at
from reprise.actors.jobs import run_job
from reprise.actors.kernel import KernelActor
from reprise.actors.models.exchange import Exchange
from reprise.actors.post import Mailbox
from reprise.actors.runtime import JOURNAL, REFINER, Runtime
from reprise.actors.secrets import redact_event
from reprise.events import host_calls
from reprise.events.autonomy import GoalSet, JobKilled, JobStarted, TimerRequested
from reprise.events.base import Event, handlers
from reprise.events.errors import RepriseError
from reprise.events.kernel import (
    CellInterrupted,
    CellStarted,
    HostAnswered,
    HostCallCancelled,
    HostCalled,
    HostRead,
    McpAnswered,
    McpCallStarted,
    UserCellRequested,
)
from reprise.events.learning import (
    BriefingReceived,
    BriefingRequested,
    ErrandFinished,
    HarnessMoved,
    QuestionAnswered,
    RefinementStarted,
    ReviewStarted,
)
from reprise.events.lineage import lineage
from reprise.events.messages import (
    Answer,
    Append,
    Caller,
    Deliver,
    Errand,
    HarnessCalled,
    InspectFiles,
    Interrupt,
    KernelCalled,
    Leave,
    Live,
    McpCall,
    Message,
    Observe,
    Prepare,
    Reply,
    Rest,
    RunCell,
    Saved,
    SaveFiles,
    SnapshotTaken,
    WantLive,
    WantSaved,
    Warm,
    Working,
)
from reprise.events.model import CallDropped, CallPlanned, ModelFailed, ModelRequested, RetryScheduled
from reprise.events.record import Record
from reprise.events.session import (
    ClockTicked,
    ConfigChanged,
    ContextReplaced,
    Letter,
    MessageReceived,
    MessageSent,
    SessionCreated,
    SessionSuspended,
    StatusChanged,
    StopRequested,
    TurnHalted,
)
from reprise.events.text import encodable
from reprise.projections import ledger
from reprise.projections.session import Session, fold

Effect = Callable[[], object]
FROM_OUTSIDE = (
    MessageReceived,
    GoalSet,
    TimerRequested,
    UserCellRequested,
    McpAnswered,
    HostCalled,
    HostRead,
    ModelFailed,
    BriefingReceived,
    ErrandFinished,
)
NAP_S = 5.0  # the wall clock is read at least this often, because a laptop may have slept
POLL_S = 1.5  # how often edits by others are looked for while the model thinks
CROWD = 48  # with more kernels than this, idle ones are put away at once
KEEP_UNSAVED_S = 86_400  # how long an idle kernel is kept for the sake of variables that cannot be saved


async def run_session(runtime: Runtime, mailbox: Mailbox, id: str) -> None:
    first: Message | None = None
    if (state := fold(lineage(runtime.log, id))) is None:
        first = await mailbox.receive()
        if not (isinstance(first, Deliver) and first.events and isinstance(first.events[0], SessionCreated)):
            raise RepriseError(f"there is no session {id}")
        state = Session(id, first.events[0])
    runtime.loaded(state)
    await SessionActor(runtime, mailbox, state).run(first)


class SessionActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, state: Session) -> None:
        self.runtime, self.post, self.mailbox, self.state = runtime, runtime.post, mailbox, state
        self.ledger, self.kernel = f"ledger/{state.setup.tree}", f"kernel/{state.id}"
        self.files, self.mcp = f"files/{state.setup.tree}", f"mcp/{state.setup.tree}"
        self.uncommitted: deque[list[Effect]] = deque()
        self.under_way: dict[int, trio.CancelScope] = {}  # model calls and jobs
        self.active_at = trio.current_time()
        self.has_kernel = self.resting = False
        self.thinking: Exchange | None = None
        self.leaving = ""  # who asked for that

    async def run(self, first: Message | None) -> None:
        state, kernel_box = self.state, self.post.open(self.kernel)
        try:
            async with trio.open_nursery() as self.tasks:
                kernel = KernelActor(self.runtime, kernel_box, state.id, state.setup.tree, self.preparation())
                self.tasks.start_soon(kernel.run)
                self.handle(first) if first else self.recover()
                while not await self.serve():
                    pass
                self.post.close(self.mailbox)  # with no await since it was seen empty, so nothing is lost
                self.tasks.cancel_scope.cancel()
        finally:
            self.post.close(kernel_box)
            self.post.offer(self.leaving, Reply())

    async def serve(self) -> bool:
        """Handle one message or one tick. True when the actor has nothing left to exist for."""
        due = wake_at(self.state)
        nap_s = NAP_S if due is None else min(NAP_S, due - self.runtime.now())
        if thinking := bool(self.state.calls.main and self.under_way and not self.state.setup.parent):
            nap_s = min(nap_s, POLL_S)
        crowded = self.runtime.sandboxes.leases > CROWD
        if crowded and self.state.setup.parent and self.idle and trio.current_time() - self.active_at < 0.1:
            nap_s = 0.02
        with trio.move_on_after(max(nap_s, 0.001)):
            message = await self.mailbox.receive()
            self.active_at = self.active_at if isinstance(message, WantLive) else trio.current_time()
            self.handle(message)
            return bool(self.leaving) and not self.uncommitted and self.mailbox.empty
        if due is not None and self.runtime.now() >= due and self.state.now < due:
            self.feed([ClockTicked()])
        if thinking:
            self.on_save_files(SaveFiles(self.runtime.log.last_id(), poll=True))
        idle_s = trio.current_time() - self.active_at
        if self.idle and self.has_kernel and not self.resting and (crowded or idle_s > self.runtime.tuning.idle_s):
            self.has_kernel, self.resting = False, True
            self.tasks.start_soon(self.rest, idle_s > KEEP_UNSAVED_S)
        return self.idle and not self.has_kernel and not self.resting and not self.under_way and due is None

    async def rest(self, force: bool) -> None:
        put_away = await self.post.ask(self.kernel, Rest(force))
        self.has_kernel, self.resting = self.has_kernel or not put_away, False

    @property
    def idle(self) -> bool:
        return not self.state.turn.busy and not self.uncommitted and self.mailbox.empty

    def recover(self) -> None:
        kernel = self.state.kernel
        unsent = [id for id, call in self.state.calls.open.items() if not call.request]
        errands = {0: self.state.briefing.asking, **self.state.learning.errands}
        unsaved = kernel.cell or kernel.results
        if inputs := recovery(self.state):
            self.feed(inputs)
        if unsaved:  # what the last cell did to the files is still the tree's own doing
            until = min(self.runtime.now(), kernel.started_at + self.state.config.cell_timeout_s)
            suspended = self.runtime.log.last(self.state.id, SessionSuspended)
            until = min(until, suspended.time) if suspended and suspended.time > kernel.started_at else until
            self.post.send(self.files, Working(self.state.id, kernel.started_at, until))
            self.on_save_files(SaveFiles())
        for id in unsent:
            if id in self.state.calls.open:
                self.post.send(self.ledger, reservation(self.state, id))
        for id, errand in errands.items():
            if errand and (not id or id in self.state.learning.errands):
                self.post.send(REFINER, Errand(self.caller(), Record(id, self.state.id, self.state.now, None, errand)))

    def handle(self, message: Message) -> None:
        try:
            MESSAGES[type(message)](self, message)
        except Exception as error:
            self.post.offer(
                message.reply_to, Reply(error=f"the session failed ({error!r}): see {self.runtime.home.diagnostics}")
            )
            raise

    def feed(self, inputs: Sequence[Event], cause: int | None = None, then: Effect | None = None) -> None:
        """All of it is one transaction. Effects wait for the commit; the ledger, which has none, need not."""
        records, effects = [], []
        for event in inputs:
            stamped = self.runtime.stamp(self.state.id, self.redacted(event), cause)
            for record in advance(self.state, stamped, self.runtime.next_id):
                records.append(record)
                if type(record.event) in ledger.HANDLERS:
                    self.post.send(self.ledger, Observe(record))
                if effect := self.effect(record):
                    effects.append(effect)
        if then:
            effects.append(then)
        if effects:
            self.uncommitted.append(effects)
        self.post.send(JOURNAL, Append(records, reply_to=self.mailbox.address if effects else ""))

    def redacted(self, event: Event) -> Event:
        secrets = partial(self.runtime.secrets, self.state.setup.tree, self.state.config.rights)
        if isinstance(event, SessionCreated | ContextReplaced) and event.context:
            return replace(event, context=redact_event(event.context, secrets()))
        return redact_event(event, secrets()) if isinstance(event, FROM_OUTSIDE) else event

    def effect(self, record: Record) -> Effect | None:
        """Called just after the record was applied, so whatever it needs from the state is taken now."""
        state = self.state
        match event := record.event:
            case CallPlanned() | RetryScheduled():
                self.post.send(self.ledger, reservation(state, getattr(event, "call", record.id)))
            case ModelRequested():
                environ = self.runtime.environs.get(state.setup.tree, {})
                exchange = Exchange(
                    state.id,
                    event.purpose,
                    state.request(event),
                    environ,
                    state.config.script,
                    state.config.endpoints,
                    record.id,
                )
                self.thinking = exchange if event.purpose == "turn" else self.thinking
                self.under_way[event.call] = trio.CancelScope()
                return partial(self.tasks.start_soon, self.call_model, event.call, exchange)
            case CallDropped() if event.call in self.under_way:
                return self.under_way[event.call].cancel
            case McpCallStarted():
                return partial(
                    self.post.send, self.mcp, McpCall(state.id, event.ticket, state.config.rights.workspace, event.call)
                )
            case HostCallCancelled() if event.ticket in state.kernel.mcp_calls:
                return partial(self.post.offer, self.mcp, McpCall(state.id, event.ticket))
            case StopRequested() if state.kernel.mcp_calls:
                for ticket in state.kernel.mcp_calls:
                    self.post.offer(self.mcp, McpCall(state.id, ticket))
            case JobStarted():
                self.under_way[record.id] = trio.CancelScope()
                return partial(self.tasks.start_soon, self.job, record.id, event)
            case JobKilled() if event.job in self.under_way:
                return self.under_way[event.job].cancel
            case BriefingRequested():
                self.post.send(REFINER, Errand(self.caller(), record))
            case RefinementStarted() | ReviewStarted() | QuestionAnswered():
                return partial(self.post.send, REFINER, Errand(self.caller(), record))
            case TurnHalted(status="stopped") if state.learning.errands:
                return partial(self.post.send, REFINER, Errand(self.caller(), record))
            case CellStarted():
                return self.to_kernel(RunCell(record.id, event.code))
            case CellInterrupted():
                return self.to_kernel(Interrupt(event.cell))
            case HostAnswered() | HostRead():
                return self.to_kernel(Answer(event.ticket, event.value, event.error))
            case ConfigChanged() | ContextReplaced():
                return self.to_kernel(self.preparation())
            case StatusChanged(status="running") if state.turn.steps or not state.setup.parent:
                return self.to_kernel(Warm(record.cause or 0))
            case MessageSent():
                return partial(self.runtime.forward, record)
            case StatusChanged() if not state.turn.busy:
                return lambda: None  # a command may be waiting for this commit
        return None

    def to_kernel(self, message: Message) -> Effect:
        self.has_kernel |= isinstance(message, RunCell | Warm)
        return partial(self.post.offer, self.kernel, message)

    def caller(self) -> Caller:
        return Caller(self.state.id, self.state.setup.tree, self.state.setup.project, self.state.config)

    def preparation(self) -> Prepare:
        return Prepare(self.state.config, self.state.setup.context)

    async def call_model(self, call: int, exchange: Exchange) -> None:
        outcome = await self.runtime.models.call(call, exchange, self.under_way[call])
        del self.under_way[call]
        self.mailbox.put(Deliver([outcome], exchange.event))

    async def job(self, id: int, job: JobStarted) -> None:
        outcome = await run_job(self.runtime, self.caller(), id, job, self.under_way[id])
        del self.under_way[id]
        self.mailbox.put(Deliver([outcome], id))

    def on_want_live(self, message: WantLive) -> None:
        state, exchange = self.state, self.thinking
        if state.kernel.cell:
            return self.post.offer(self.kernel, message)
        call = state.calls.open.get(state.calls.main or 0)
        parts = exchange.so_far() if exchange and call and call.request == exchange.event else {}
        shown = (encodable(parts.get(kind, "")) for kind in ("text", "thinking", "code"))
        self.post.offer(message.reply_to, Reply(Live(exchange.event if exchange and parts else 0, *shown)))

    def on_leave(self, message: Leave) -> None:
        self.leaving = message.reply_to

    def on_reply(self, message: Reply) -> None:
        for effect in self.uncommitted.popleft():
            effect()

    def on_deliver(self, message: Deliver) -> None:
        """A letter or a client's prompt may come twice after a crash. It is acknowledged again, and applied once."""
        receipts, events = self.state.inbox.receipts, message.events
        marks = [getattr(event, "key", "") or (isinstance(event, Letter) and message.cause) for event in events]
        repeated = any(mark and mark in receipts for mark in marks)
        if events == [HarnessMoved()] and self.state.briefing.stale:
            return
        acknowledge = partial(self.post.offer, message.reply_to, Reply()) if message.reply_to else None
        self.feed([] if repeated else events, message.cause, acknowledge)

    def on_snapshot_taken(self, message: SnapshotTaken) -> None:
        self.feed([self.state.kernel.difference(message.cell, message.snapshot)], message.cell)

    def on_save_files(self, message: SaveFiles) -> None:
        moment, workspace = message.moment or self.state.kernel.latest, self.state.config.rights.workspace
        self.post.send(self.files, replace(message, moment=moment, session=self.state.id, workspace=workspace))

    def on_inspect_files(self, message: InspectFiles) -> None:
        self.post.send(REFINER, replace(message, caller=self.caller()))

    def on_want_saved(self, message: WantSaved) -> None:
        kernel = self.state.kernel
        has_context = kernel.saved > kernel.context_since and any(
            "context" in v.names for v in kernel.variables.values()
        )
        self.post.offer(message.reply_to, Reply(Saved(kernel.snapshot(), kernel.saved, kernel.latest, has_context)))

    def on_kernel_called(self, message: KernelCalled) -> None:
        call, ticket, kernel = message.call, message.ticket, self.state.kernel
        try:
            if isinstance(call, host_calls.Send):
                call = reads.addressed(self.runtime, self.state, call)
        except RepriseError as error:
            return self.feed([HostRead(ticket, call.tag(), error=str(error))], kernel.cell)
        if isinstance(call, host_calls.Decided):
            self.feed([HostCalled(ticket, call)], kernel.cell)
        elif isinstance(call, host_calls.ReadHarness | host_calls.EditHarness):
            cell = kernel.cell or kernel.latest
            self.post.send(REFINER, HarnessCalled(self.caller(), ticket, call, cell, self.state.learning.draft))
        else:
            self.tasks.start_soon(self.read, ticket, call)

    async def read(self, ticket: int, call: reads.Read) -> None:
        try:
            result = HostRead(ticket, call.tag(), await reads.read(self.runtime, self.caller(), self.state, call))
        except RepriseError as error:
            result = HostRead(ticket, call.tag(), error=str(error))
        if isinstance(call, host_calls.ReadHistory):  # a function of the log, so not worth logging
            self.post.offer(self.kernel, Answer(ticket, result.value, result.error))
        else:
            self.mailbox.put(Deliver([result], self.state.kernel.cell))


MESSAGES = handlers(SessionActor)

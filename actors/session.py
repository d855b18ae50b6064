"""The session actor: it gives inputs to the deciders, has the journal commit the result, and performs the effects."""

from collections import deque
from collections.abc import Sequence
from functools import partial

import trio
from msgspec.structs import replace

from reprise.actors import addresses, reads
from reprise.actors.addresses import JOURNAL, REFINER
from reprise.actors.deciders.session import advance, recovery, upgrade, wake_at
from reprise.actors.effects import Effect, Effects
from reprise.actors.kernel.actor import KernelActor
from reprise.actors.loading import load_session
from reprise.actors.post import Mailbox
from reprise.actors.runtime import Runtime
from reprise.actors.secrets import redact_input
from reprise.events import host_calls, receipts
from reprise.events.base import Event, handlers
from reprise.events.errors import RepriseError
from reprise.events.kernel import HostCalled, HostRead
from reprise.events.learning import HarnessMoved
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.control import WantLive
from reprise.events.messages.files import SaveFiles, Working
from reprise.events.messages.journal import Append
from reprise.events.messages.kernel import Answer, Rest
from reprise.events.messages.refiner import HarnessCalled, InspectFiles, RefinerTask
from reprise.events.messages.session import Deliver, KernelCalled, Leave, Saved, SnapshotTaken, WantSaved
from reprise.events.receipts import CommandAccepted
from reprise.events.record import Record
from reprise.events.session import ClockTicked, Letter, SessionCreated, SessionSuspended
from reprise.events.text import encodable
from reprise.events.views import Live
from reprise.projections import ledger
from reprise.projections.session import Session, apply

NAP_S = 5.0  # the wall clock is read at least this often, because a laptop may have slept
POLL_S = 1.5  # how often edits by others are looked for while the model thinks
CROWD = 48  # with more kernels than this, idle ones are put away at once
KEEP_UNSAVED_S = 86_400  # how long an idle kernel is kept for the sake of variables that cannot be saved


async def run_session(runtime: Runtime, mailbox: Mailbox, id: str) -> None:
    first: Message | None = None
    if (state := await load_session(runtime.log, id)) is None:
        first = await mailbox.receive()
        if not (isinstance(first, Deliver) and first.events and isinstance(first.events[0], SessionCreated)):
            raise RepriseError(f"there is no session {id}")
        state = Session(id, first.events[0])
    runtime.loaded(state)
    await SessionActor(runtime, mailbox, state).run(first)


class SessionActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, state: Session) -> None:
        self.runtime, self.post, self.mailbox, self.state = runtime, runtime.post, mailbox, state
        self.uncommitted: deque[list[Effect]] = deque()
        self.active_at = trio.current_time()
        self.resting = False
        self.leaving = ""  # who asked for that

    async def run(self, first: Message | None) -> None:
        state, kernel_box = self.state, self.post.open(addresses.kernel(self.state.id))
        try:
            async with trio.open_nursery() as self.tasks:
                self.effects = Effects(self.runtime, state, self.tasks)
                kernel = KernelActor(self.runtime, kernel_box, state.id, state.setup.tree, self.effects.preparation())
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
        with trio.move_on_after(self.nap_s()):
            message = await self.mailbox.receive()
            if not isinstance(message, WantLive):
                self.active_at = trio.current_time()
            self.handle(message)
            return bool(self.leaving) and not self.uncommitted and self.mailbox.empty
        return self.tick()

    def nap_s(self) -> float:
        if self.idle and self.state.setup.parent and self.crowded and trio.current_time() - self.active_at < 0.1:
            return 0.02  # its kernel is soon to make room for another
        longest_s, due = POLL_S if self.thinking else NAP_S, wake_at(self.state)
        return longest_s if due is None else max(0.001, min(longest_s, due - self.runtime.now()))

    def tick(self) -> bool:
        due, idle_s = wake_at(self.state), trio.current_time() - self.active_at
        if due is not None and self.state.now < due <= self.runtime.now():
            self.feed([ClockTicked()])
        if self.thinking:
            self.on_save_files(SaveFiles(self.runtime.log.last_id(), poll=True))
        if not self.idle or self.resting:
            return False
        if not self.effects.has_kernel:
            return due is None and not self.effects.under_way
        if self.crowded or idle_s > self.runtime.tuning.idle_s:
            self.effects.has_kernel, self.resting = False, True
            self.tasks.start_soon(self.rest, idle_s > KEEP_UNSAVED_S)
        return False

    async def rest(self, force: bool) -> None:
        put_away = await self.post.ask(self.effects.kernel, Rest(force))
        self.effects.has_kernel, self.resting = self.effects.has_kernel or not put_away, False

    @property
    def idle(self) -> bool:
        return not self.state.turn.busy and not self.uncommitted and self.mailbox.empty

    @property
    def thinking(self) -> bool:
        """Whether this is a root whose model is at work, which is when its user may be editing files."""
        return bool(self.state.calls.main and self.effects.under_way and not self.state.setup.parent)

    @property
    def crowded(self) -> bool:
        return self.runtime.sandboxes.leases > CROWD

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
            self.post.send(self.effects.files, Working(self.state.id, kernel.started_at, until))
            self.on_save_files(SaveFiles())
        for id in unsent:
            if id in self.state.calls.open:
                self.effects.reserve(id)
        for id, errand in errands.items():
            if errand and (not id or id in self.state.learning.errands):
                self.post.send(
                    REFINER,
                    RefinerTask(self.effects.caller(), Record(id, self.state.id, self.state.now, None, errand)),
                )

    def handle(self, message: Message) -> None:
        try:
            MESSAGES[type(message)](self, message)
        except Exception as error:
            self.post.offer(
                message.reply_to, Reply(error=f"the session failed ({error!r}): see {self.runtime.home.diagnostics}")
            )
            raise

    def feed(
        self,
        inputs: Sequence[Event],
        cause: int | None = None,
        then: Effect | None = None,
        receipt: CommandAccepted | None = None,
    ) -> None:
        """All of it is one transaction. Effects wait for the commit; the ledger, which has none, need not."""
        records, effects = [], []
        secrets = partial(self.runtime.secrets, self.state.setup.tree, self.state.config)
        for event in upgrade(self.state) if inputs else ():
            records.append(self.runtime.stamp(self.state.id, event))
            apply(self.state, records[-1])
        for event in inputs:
            stamped = self.runtime.stamp(self.state.id, redact_input(event, secrets), cause)
            for record in advance(self.state, stamped, self.runtime.next_id):
                records.append(record)
                if type(record.event) in ledger.HANDLERS:
                    self.effects.show_ledger(record)
                if effect := self.effects.of(record):
                    effects.append(effect)
        if receipt:
            records.append(self.runtime.stamp(receipts.STREAM, receipt))
        if then:
            effects.append(then)
        if effects:
            self.uncommitted.append(effects)
        self.post.send(JOURNAL, Append(records, reply_to=self.mailbox.address if effects else ""))

    def on_want_live(self, message: WantLive) -> None:
        state, exchange = self.state, self.effects.thinking
        if state.kernel.cell:
            return self.post.offer(self.effects.kernel, message)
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
        arrived, events = self.state.inbox.receipts, message.events
        marks = [getattr(event, "key", "") or (isinstance(event, Letter) and message.cause) for event in events]
        repeated = any(mark and mark in arrived for mark in marks)
        if events == [HarnessMoved()] and self.state.briefing.stale:
            return
        acknowledge = partial(self.post.offer, message.reply_to, Reply()) if message.reply_to else None
        self.feed([] if repeated else events, message.cause, acknowledge, message.receipt)

    def on_snapshot_taken(self, message: SnapshotTaken) -> None:
        self.feed([self.state.kernel.difference(message.cell, message.snapshot)], message.cell)

    def on_save_files(self, message: SaveFiles) -> None:
        moment, workspace = message.moment or self.state.kernel.latest, self.state.config.rights.workspace
        self.post.send(self.effects.files, replace(message, moment=moment, session=self.state.id, workspace=workspace))

    def on_inspect_files(self, message: InspectFiles) -> None:
        self.post.send(REFINER, replace(message, caller=self.effects.caller()))

    def on_want_saved(self, message: WantSaved) -> None:
        kernel = self.state.kernel
        self.post.offer(
            message.reply_to, Reply(Saved(kernel.snapshot(), kernel.saved, kernel.latest, kernel.has_context))
        )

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
            self.post.send(REFINER, HarnessCalled(self.effects.caller(), ticket, call, cell, self.state.learning.draft))
        else:
            self.tasks.start_soon(self.read, ticket, call)

    async def read(self, ticket: int, call: reads.Read) -> None:
        try:
            result = HostRead(
                ticket, call.tag(), await reads.read(self.runtime, self.effects.caller(), self.state, call)
            )
        except RepriseError as error:
            result = HostRead(ticket, call.tag(), error=str(error))
        if isinstance(call, host_calls.ReadHistory):  # a function of the log, so not worth logging
            self.post.offer(self.effects.kernel, Answer(ticket, result.value, result.error))
        else:
            self.mailbox.put(Deliver([result], self.state.kernel.cell))


MESSAGES = handlers(SessionActor)

"""The actor that holds one tree's budget. Sessions ask it before each model call, and show it what they log."""

import itertools
from collections.abc import Iterator

import trio

from reprise.actors import addresses
from reprise.actors.deciders.budget import MAX_CALLS, grant
from reprise.actors.models import prices
from reprise.actors.post import Mailbox
from reprise.actors.runtime import Runtime
from reprise.events.config import Endpoint
from reprise.events.messages.base import Reply
from reprise.events.messages.ledger import Observe, Reserve
from reprise.events.messages.session import Deliver, Leave
from reprise.events.model import CallDropped, CallGranted
from reprise.events.record import Record
from reprise.events.session import BranchStarted, ConfigChanged, SessionCreated
from reprise.projections.ledger import HANDLERS, Hold, Ledger

IDLE_S = 60.0
NAP_S = 30.0  # the wall clock is read at least this often, because a laptop may have slept


class LedgerActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, tree: str) -> None:
        self.runtime, self.mailbox, self.tree = runtime, mailbox, tree
        self.endpoints: dict[str, Endpoint] = {}
        # An agent's next step goes before llm() calls, of which there may be thousands.
        self.steps: dict[int, Reserve] = {}
        self.maps: dict[int, Reserve] = {}
        self.ledger, self.loaded = Ledger(), 0
        for record in runtime.log.tree(tree, types=HANDLERS):
            self.apply(record)
            self.loaded = record.id

    async def run(self) -> None:
        while True:
            now = self.runtime.now()
            pauses = [until - now for until in self.ledger.paused.values() if until > now]
            with trio.move_on_after(min(NAP_S, *pauses) if pauses else IDLE_S) as nap:
                message = await self.mailbox.receive()
                if isinstance(message, Reserve):
                    (self.maps if message.purpose == "llm" else self.steps)[message.call] = message
                    self.ledger.holds.pop(message.call, None)  # a grant that a crashed session never saw
                elif isinstance(message, Leave):
                    return self.runtime.post.offer(message.reply_to, Reply())
                elif isinstance(message, Observe):
                    for record in message.records:
                        self.apply(record)
            if self.mailbox.empty:
                self.serve()
                if nap.cancelled_caught and not (self.steps or self.maps or self.ledger.holds):
                    return

    def apply(self, record: Record) -> None:
        if record.id <= self.loaded:
            return
        self.ledger.apply(record)
        if isinstance(record.event, CallDropped):
            self.forget(record.event.call)
        if record.session == self.tree and isinstance(record.event, SessionCreated | ConfigChanged | BranchStarted):
            self.endpoints = record.event.config.endpoints

    def queue(self) -> Iterator[Reserve]:
        return itertools.chain(self.steps.values(), itertools.islice(self.maps.values(), MAX_CALLS))

    def forget(self, call: int) -> None:
        self.steps.pop(call, None)
        self.maps.pop(call, None)

    def serve(self) -> None:
        now, served = self.runtime.now(), True
        self.ledger.pass_time(now)
        while served and len(self.ledger.holds) < MAX_CALLS:
            served = False
            for request in list(self.queue()):
                model = prices.listing(request.model, self.endpoints, self.runtime.trees.environ(self.tree))
                if answer := grant(self.ledger, request, prices.worst_case(model, request.input_tokens), now):
                    if isinstance(answer, CallGranted):
                        self.ledger.holds[request.call] = Hold(
                            request.session, answer.reserved, request.purpose == "turn"
                        )
                    self.forget(request.call)
                    self.runtime.post.send(addresses.session(request.session), Deliver([answer], request.call))
                    served = True

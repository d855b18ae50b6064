"""The refiner's mailbox: briefings and reads for sessions, edits from cells and users, refinements and reviews."""

import functools
import logging
from typing import Any

import msgspec
import trio

from reprise.actors.deciders import gate
from reprise.actors.post import Mailbox
from reprise.actors.refiner import questions, trials
from reprise.actors.refiner.desk import Desk
from reprise.actors.refiner.library import Library
from reprise.actors.runtime import Runtime
from reprise.events import harness as events
from reprise.events.autonomy import TimerRequested
from reprise.events.base import Input, handlers
from reprise.events.errors import RepriseError
from reprise.events.harness import HarnessJudged, HarnessProposed
from reprise.events.host_calls import EditHarness, ReadHarness
from reprise.events.kernel import HostRead
from reprise.events.learning import (
    BriefingReceived,
    BriefingRequested,
    ErrandFinished,
    QuestionAnswered,
    QuestionAsked,
    RefinementStarted,
    ReviewStarted,
)
from reprise.events.lineage import spans
from reprise.events.messages import (
    Amend,
    Caller,
    Deliver,
    Errand,
    HarnessCalled,
    InspectFiles,
    Message,
    Reload,
    Reply,
    WantWithheld,
)
from reprise.events.session import MessageReceived
from reprise.projections import briefing, history
from reprise.projections.harness import Change, Entry, Step, Viewpoint, written

logger = logging.getLogger(__name__)


class Refiner:
    def __init__(self, runtime: Runtime, mailbox: Mailbox) -> None:
        self.runtime, self.mailbox, self.desk = runtime, mailbox, Desk(runtime)
        self.library = Library(self.desk)
        self.running: dict[int, tuple[str, trio.CancelScope]] = {}  # by errand
        self.answers: dict[int, trio.MemorySendChannel[QuestionAnswered]] = {}

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            while True:
                tasks.start_soon(self.handle, await self.mailbox.receive())

    async def handle(self, message: Message) -> None:
        """Whatever goes wrong with one message, its sender gets an answer and the refiner carries on."""
        value, error = None, ""
        try:
            value = await MESSAGES[type(message)](self, message)
        except RepriseError as refusal:
            error = str(refusal)
        except Exception as fault:
            logger.exception("the refiner failed")
            error = f"the refiner failed ({fault!r}): see {self.runtime.home.diagnostics}"
        match message:
            case HarnessCalled():
                self.tell(message.caller, HostRead(message.ticket, message.call.tag(), value, error), message.cell)
            case Errand(record=record) if isinstance(record.event, BriefingRequested):
                self.tell(
                    message.caller,
                    value or BriefingReceived(f"Your harness could not be read: {error}", 0),
                    record.id or None,
                )
            case Errand(record=record) if isinstance(record.event, RefinementStarted | ReviewStarted) and (
                value is not None or error
            ):
                what = (
                    "refinement"
                    if isinstance(record.event, RefinementStarted)
                    else f"review of change {record.event.change}"
                )
                self.tell(
                    message.caller,
                    ErrandFinished(record.id, f"the {what} failed: {error}" if error else str(value), bool(error)),
                    record.id,
                )
            case _:
                self.runtime.post.offer(message.reply_to, Reply(value, error))

    def tell(self, caller: Caller, event: Input, cause: int | None) -> None:
        self.runtime.post.send(f"session/{caller.session}", Deliver([event], cause))

    async def on_amend(self, message: Amend) -> dict[str, Any]:
        if isinstance(message.event, events.HarnessForked):
            await self.desk.note(message.event)
            return {}
        change = await self.desk.amend(message.event, tell=message.tell)
        return {
            "id": change.id,
            "status": change.status,
            "report": briefing.report(change, self.desk.harness.steps(change)),
        }

    async def on_inspect_files(self, message: InspectFiles) -> None:
        assert message.caller
        await self.library.briefing(message.caller)

    async def on_reload(self, message: Reload) -> None:
        await self.runtime.commit([])
        vars(self.desk).pop("harness", None)

    async def on_want_withheld(self, message: WantWithheld) -> dict[str, gate.Withheld]:
        return gate.withheld(self.desk.harness, self.desk.who(message.caller))

    async def on_harness_called(self, message: HarnessCalled) -> list[Entry] | int:
        caller, call = message.caller, message.call
        if isinstance(call, ReadHarness):
            return self.read(caller, call)
        edit = gate.to_edit(call, self.desk.get(caller, (call.kind, call.name)), [message.cell])
        summary = f"{call.op} {call.kind} {call.name}"
        return (await self.desk.propose(caller, "cell", summary, [edit], message.cell, message.draft)).id

    def read(self, caller: Caller, call: ReadHarness) -> list[Entry]:
        if call.kind and call.name is not None:
            return list(filter(None, [self.desk.get(caller, (call.kind, call.name))]))
        entries = [entry for entry in self.desk.view(caller).values() if call.kind in (None, entry.kind)]
        if call.query is None:
            return [msgspec.structs.replace(entry, content="") for entry in entries]  # the kernel fetches what it uses
        return [entry for score, entry in list(briefing.rank(entries, call.query))[: call.limit] if score]

    async def on_errand(self, message: Errand) -> BriefingReceived | str | None:
        caller, errand = message.caller, message.record.id
        match event := message.record.event:
            case BriefingRequested():
                return await self.brief(caller, event)
            case QuestionAnswered():
                if channel := self.answers.pop(event.errand, None):
                    channel.send_nowait(event)
            case RefinementStarted() | ReviewStarted():
                if earlier := self.running.get(errand):  # its session crashed, and is asking again
                    earlier[1].cancel()
                mine = self.running[errand] = caller.session, trio.CancelScope()
                try:
                    with mine[1]:
                        if isinstance(event, ReviewStarted):
                            return await self.review(caller, errand, self.desk.harness.changes[event.change])
                        return await self.refine(caller, errand, event)
                    if self.running.get(errand) is mine:
                        raise RepriseError("the session was stopped")
                finally:
                    if self.running.get(errand) is mine:
                        del self.running[errand]
            case _:
                for session, scope in self.running.values():
                    if session == caller.session:
                        scope.cancel()
        return None

    async def brief(self, caller: Caller, request: BriefingRequested) -> BriefingReceived:
        harness, view = self.desk.harness, self.desk.view
        if request.since is None:
            files, skipped = await self.library.briefing(caller)
            text = "\n\n".join(filter(None, (files, briefing.briefing(view(caller), request.query))))
            return BriefingReceived(text, harness.last, tuple(skipped))
        if request.since >= harness.last:
            return BriefingReceived("", harness.last)
        own = (c for c in harness.by_tree.get(caller.tree, ()) if c.session == caller.session and c.source == "cell")
        known = {version for change in own for version, _ in change.edits if version > request.since}
        return BriefingReceived(briefing.news(view(caller, request.since), view(caller), known), harness.last)

    async def ask(self, caller: Caller, question: QuestionAsked) -> Any:
        self.answers[question.errand], answers = trio.open_memory_channel[QuestionAnswered](1)
        self.tell(caller, question, question.errand)
        if (answer := await answers.receive()).error:
            raise RepriseError(answer.error)
        return answer.value

    def said_by_user(self, tree: str) -> list[str]:
        log, types = self.runtime.log, (MessageReceived, TimerRequested)
        inherited = (
            r for span in spans(log, tree)[:-1] for r in span.log.stream(span.session, span.after, span.upto, types)
        )
        messages = {record.id: record.event for record in (*inherited, *log.tree(tree, types=types))}.values()
        said = (event.text for event in messages if isinstance(event, MessageReceived) and event.sender == "user")
        return [*said, *(event.timer.text for event in messages if isinstance(event, TimerRequested))]

    async def refine(self, caller: Caller, errand: int, order: RefinementStarted) -> str:
        if any(r.cause == errand for r in self.runtime.log.stream(events.STREAM, errand, types=[HarnessProposed])):
            return ""  # it was proposed just before a crash
        seen, query = self.desk.view(caller), " ".join([order.instructions, *self.said_by_user(caller.tree)[-3:]])
        question = questions.refine(seen, order.instructions, query[:4000])
        plan = await self.ask(caller, QuestionAsked(errand, "refine", question, questions.PLAN))
        edits = []
        for raw in plan["edits"]:
            call = EditHarness(raw["op"], raw["kind"], raw["name"], raw.get("content"), raw.get("description"))
            edits.append(gate.to_edit(call, seen.get((call.kind, call.name)), map(int, raw["evidence"])))
        if not edits:
            return f"the refiner found nothing to change: {plan['summary']}"
        if not order.dry_run:
            await self.desk.propose(caller, "refiner", plan["summary"], edits, errand)
            return ""
        await self.desk.vet(caller, edits)
        steps = [Step(key := (e.kind, e.name), "project", seen.get(key), written(0, e)) for e in edits]
        return f"dry run, nothing was changed: {plan['summary']}\n{briefing.diff(steps)}"

    async def review(self, caller: Caller, errand: int, change: Change) -> str:
        if change.status != "proposed":
            return ""
        if caller.config.refine.approve == "user":
            return f"change {change.id} waits for you: reprise harness approve {change.id}"
        size, steps = len(change.edits), self.desk.harness.steps(change)
        # Both halves of each cited step: the cell, and its result.
        cite = functools.partial(self.desk.cited, caller)
        records = list(
            filter(None, map(cite, sorted({id for step in steps for id in step.evidence})[: questions.MAX_QUOTED]))
        )
        records += list(filter(None, (cite(record.cause) for record in records if record.cause)))
        cited = sorted(filter(None, map(history.entry, records)), key=lambda entry: entry.id)
        accepted_now = self.desk.harness.view(Viewpoint(caller.project))  # a fork, too, is held to today's pins
        question = questions.review(self.said_by_user(caller.tree), accepted_now, steps, cited)
        try:
            answer = await self.ask(caller, QuestionAsked(errand, "review", question, questions.VERDICT))
            accepted, reason = answer["verdict"] == "accept", answer["reason"][:2000]
            if accepted and caller.config.refine.check and change.source != "file":
                accepted, reason = await self.compare(caller, steps, reason)
            if len(change.edits) != size:
                raise RepriseError("it grew while it was being reviewed")
            verdict = HarnessJudged(change.id, "accepted" if accepted else "rejected", reason, "reviewer")
        except RepriseError as error:
            verdict = HarnessJudged(change.id, "proposed", str(error), "reviewer")
        if (
            self.desk.harness.changes[change.id].status == "proposed"
            and (await self.desk.amend(verdict, errand)).status == "proposed"
        ):
            raise RepriseError(
                f"it stays proposed until the next turn's review, or `reprise harness approve {change.id}`"
            )
        return ""

    async def compare(self, caller: Caller, steps: list[Step], reason: str) -> tuple[bool, str]:
        without = self.desk.harness.view(Viewpoint(caller.project))
        scores = []
        for view in (without, without | {step.key: step.after for step in steps}):
            scores.append(
                await trials.measure(self.runtime, caller, [entry.as_edit() for entry in view.values() if entry])
            )
        measured = f"refine.check went from {scores[0]:g} to {scores[1]:g}"
        return (True, f"{reason} {measured}") if scores[1] >= scores[0] else (False, measured)


MESSAGES = handlers(Refiner)

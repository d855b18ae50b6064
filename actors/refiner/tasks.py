"""Refinements and reviews. Each asks its question through its session, and so shares that one's budget and cache."""

import functools
from collections.abc import Callable
from typing import Any

import trio

from reprise.actors.deciders import harness_checks
from reprise.actors.refiner import checks, questions
from reprise.actors.refiner.store import HarnessStore
from reprise.events import harness as events
from reprise.events.autonomy import TimerRequested
from reprise.events.base import Input
from reprise.events.errors import RepriseError
from reprise.events.harness import HarnessJudged, HarnessProposed
from reprise.events.host_calls import EditHarness
from reprise.events.learning import (
    QuestionAnswered,
    QuestionAsked,
    RefinementStarted,
    ReviewStarted,
)
from reprise.events.messages.refiner import Caller
from reprise.events.session import MessageReceived
from reprise.events.storage.lineage import spans
from reprise.projections import briefing, history
from reprise.projections.harness import Change, Step, Viewpoint, written


class RefinerTasks:
    def __init__(self, store: HarnessStore, tell: Callable[[Caller, Input, int], None]) -> None:
        self.store, self.runtime, self.tell = store, store.runtime, tell
        self.running: dict[int, tuple[str, trio.CancelScope]] = {}  # by errand: its session, and its scope
        self.answers: dict[int, trio.MemorySendChannel[QuestionAnswered]] = {}

    async def run(self, caller: Caller, errand: int, order: RefinementStarted | ReviewStarted) -> str | None:
        """Its report, or None if a later run of the same errand has taken over."""
        if earlier := self.running.get(errand):  # its session crashed, and is asking again
            earlier[1].cancel()
        mine = self.running[errand] = caller.session, trio.CancelScope()
        try:
            with mine[1]:
                if isinstance(order, ReviewStarted):
                    return await self.review(caller, errand, self.store.harness.changes[order.change])
                return await self.refine(caller, errand, order)
            if self.running.get(errand) is mine:
                raise RepriseError("the session was stopped")
            return None
        finally:
            if self.running.get(errand) is mine:
                del self.running[errand]

    def stop(self, session: str) -> None:
        for owner, scope in self.running.values():
            if owner == session:
                scope.cancel()

    def hear(self, answer: QuestionAnswered) -> None:
        if channel := self.answers.pop(answer.errand, None):
            channel.send_nowait(answer)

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
        seen, query = self.store.view(caller), " ".join([order.instructions, *self.said_by_user(caller.tree)[-3:]])
        question = questions.refine(seen, order.instructions, query[:4000])
        plan = await self.ask(caller, QuestionAsked(errand, "refine", question, questions.PLAN))
        edits = []
        for raw in plan["edits"]:
            call = EditHarness(raw["op"], raw["kind"], raw["name"], raw.get("content"), raw.get("description"))
            edits.append(harness_checks.to_edit(call, seen.get((call.kind, call.name)), map(int, raw["evidence"])))
        if not edits:
            return f"the refiner found nothing to change: {plan['summary']}"
        if not order.dry_run:
            await self.store.propose(caller, "refiner", plan["summary"], edits, errand)
            return ""
        await self.store.vet(caller, edits)
        steps = [Step(key := (e.kind, e.name), "project", seen.get(key), written(0, e)) for e in edits]
        return f"dry run, nothing was changed: {plan['summary']}\n{briefing.diff(steps)}"

    async def review(self, caller: Caller, errand: int, change: Change) -> str:
        if change.status != "proposed":
            return ""
        if caller.config.refine.approve == "user":
            return f"change {change.id} waits for you: reprise harness approve {change.id}"
        size, steps = len(change.edits), self.store.harness.steps(change)
        # Both halves of each cited step: the cell, and its result.
        cite = functools.partial(self.store.cited, caller)
        records = list(
            filter(None, map(cite, sorted({id for step in steps for id in step.evidence})[: questions.MAX_QUOTED]))
        )
        records += list(filter(None, (cite(record.cause) for record in records if record.cause)))
        cited = sorted(filter(None, map(history.entry, records)), key=lambda entry: entry.id)
        accepted_now = self.store.harness.view(Viewpoint(caller.project))  # a fork, too, is held to today's pins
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
        if self.store.harness.changes[change.id].status != "proposed":
            return ""
        judged = await self.store.amend(verdict, errand)
        if judged.status == verdict.status == "proposed":
            raise RepriseError(
                f"it stays proposed until the next turn's review, or `reprise harness approve {change.id}`"
            )
        return ""

    async def compare(self, caller: Caller, steps: list[Step], reason: str) -> tuple[bool, str]:
        without = self.store.harness.view(Viewpoint(caller.project))
        scores = []
        for view in (without, without | {step.key: step.after for step in steps}):
            scores.append(
                await checks.measure(self.runtime, caller, [entry.as_edit() for entry in view.values() if entry])
            )
        measured = f"refine.check went from {scores[0]:g} to {scores[1]:g}"
        return (True, f"{reason} {measured}") if scores[1] >= scores[0] else (False, measured)

"""A review: a model with a fresh context judges a proposed change, and then `refine.check` measures it."""

from msgspec.structs import replace

from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.deciders.refiner.harness_verdicts import after_review, undecided
from reprise.actors.refiner import checks, evidence, questions, rules, threads
from reprise.actors.refiner.store import HarnessStore
from reprise.actors.refiner.tasks import Task
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit, HarnessJudged
from reprise.events.messages.refiner import Caller
from reprise.events.storage.log import Log
from reprise.projections.harness import Change, Harness, Step, View, Viewpoint

REASON_CHARS = 2000


async def review(store: HarnessStore, task: Task, change_id: int) -> str:
    """Return the task's report. It is empty if there is a verdict, since that is reported by itself."""
    harness = await store.current()
    change = _still_proposed(harness, change_id)
    if change is None:
        return ""
    reviewed = Review(store, task, harness, change)
    try:
        verdict = await reviewed.verdict()
    except rules.WaitsForUser as waiting:
        return str(waiting)
    except Refused as refusal:
        verdict = HarnessJudged(change_id, "rejected", str(refusal), "reviewer")
    except RepriseError as error:
        verdict = undecided(change_id, str(error))
    await _commit(store, task, verdict, len(reviewed.change.edits))
    return ""


def _still_proposed(harness: Harness, change_id: int) -> Change | None:
    change = harness.changes.get(change_id)
    if change and change.status == "proposed":
        return change
    return None


async def _commit(store: HarnessStore, task: Task, verdict: HarnessJudged, edits_reviewed: int) -> None:
    """Log the verdict, unless the change was settled meanwhile. Raise RepriseError if it decides nothing."""
    objections = await rules.objections(store.runtime, await store.current(), verdict.change)
    harness = await store.current()
    change = _still_proposed(harness, verdict.change)
    if change is None:
        return
    verdict = after_review(change, edits_reviewed, verdict)
    with store.transaction(harness) as transaction:
        transaction.settle(verdict, objections, task.id)
    await store.runtime.commit([])
    if verdict.cause == "undecided":
        raise RepriseError(f"it stays proposed until the next turn's review, or `reprise harness approve {change.id}`")


class Review:
    """The review of a change as it was when the review began. Cells may add to the change meanwhile."""

    def __init__(self, store: HarnessStore, task: Task, harness: Harness, change: Change) -> None:
        self.store = store
        self.runtime = store.runtime
        self.task = task
        self.caller = task.caller
        self.change = replace(change, edits=list(change.edits))
        self.steps = harness.steps(change)

    async def verdict(self) -> HarnessJudged:
        """Raises Refused if the change is forbidden, or fails `refine.check`.

        The model and the check may each take hours, so the user's rules are applied again after each.
        """
        await self._apply_rules()
        accepted = await self._accepted_now()  # a fork, too, is held to today's pins
        question = await threads.query(self.runtime, _question, self.caller, accepted, self.steps)
        answer = await self.task.ask("review", question, questions.VERDICT)
        reason = answer["reason"][:REASON_CHARS]
        if answer["verdict"] != "accept":
            return HarnessJudged(self.change.id, "rejected", reason, "reviewer")
        check = await self._apply_rules()
        if check and self.change.source != "file":
            measured = await self._compare(check)
            reason = f"{reason} {measured}"
            await self._apply_rules()
        return HarnessJudged(self.change.id, "accepted", reason, "reviewer")

    async def _apply_rules(self) -> str:
        """Raise unless the present rules allow an acceptance. Return their `refine.check`."""
        present = await rules.check_acceptable(self.runtime, self.change, self.caller.config)
        return present.check

    async def _accepted_now(self) -> View:
        harness = await self.store.current()
        return harness.view(Viewpoint(self.caller.project))

    async def _compare(self, check: str) -> str:
        """Run the check without the change and with it. Return the scores in words, or refuse a lower one."""
        without = await self._accepted_now()
        changed = dict(without)
        for step in self.steps:
            changed.pop(step.key, None)
            if step.after:
                changed[step.key] = step.after
        before = await checks.measure(self.runtime, self.caller, check, _as_edits(without))
        after = await checks.measure(self.runtime, self.caller, check, _as_edits(changed))
        measured = f"refine.check went from {before:g} to {after:g}"
        if after < before:
            raise Refused(measured)
        return measured


def _as_edits(view: View) -> list[Edit]:
    return [entry.as_edit() for entry in view.values()]


def _question(log: Log, caller: Caller, accepted: View, steps: list[Step]) -> str:
    said = evidence.said_by_user(log, caller.tree)
    return questions.review(said, accepted, steps, evidence.quoted(log, caller, steps))

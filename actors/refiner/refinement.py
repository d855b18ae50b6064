"""A refinement: a model reads a session's conversation, and its plan is proposed as one change."""

from typing import Any

from reprise.actors.deciders.refiner import harness_checks
from reprise.actors.refiner import evidence, proposals, questions, threads
from reprise.actors.refiner.store import HarnessStore
from reprise.actors.refiner.tasks import Task
from reprise.events.harness import STREAM, Edit, HarnessProposed
from reprise.events.host_calls import EditHarness
from reprise.events.learning import RefinementStarted
from reprise.events.storage.log import Log
from reprise.projections import briefing
from reprise.projections.harness import Step, View, written

QUERY_CHARS = 4000


async def refine(store: HarnessStore, task: Task, order: RefinementStarted) -> str:
    """Return the task's report. It is empty if a change was proposed, since that is reported by itself."""
    runtime = store.runtime
    caller = task.caller
    await runtime.commit([])  # an earlier run of this task may have records on their way
    if await threads.query(runtime, _has_proposed, task.id):
        return ""
    seen = await store.view(caller)
    question = await threads.query(runtime, _question, caller.tree, seen, order.instructions)
    plan = await task.ask("refine", question, questions.PLAN)
    summary = plan["summary"]
    edits = [_planned_edit(planned, seen) for planned in plan["edits"]]
    if not edits:
        return f"the refiner found nothing to change: {summary}"
    if order.dry_run:
        await proposals.check(store, caller, edits)
        return f"dry run, nothing was changed: {summary}\n{_preview(edits, seen)}"
    await proposals.propose(store, caller, "refiner", summary, edits, task.id)
    return ""


def _has_proposed(log: Log, task: int) -> bool:
    """Return whether the task proposed its change just before a crash."""
    return any(record.cause == task for record in log.stream(STREAM, task, types=[HarnessProposed]))


def _question(log: Log, tree: str, seen: View, instructions: str) -> str:
    lately_said = evidence.said_by_user(log, tree)[-3:]
    query = " ".join([instructions, *lately_said])
    return questions.refine(seen, instructions, query[:QUERY_CHARS])


def _planned_edit(planned: dict[str, Any], seen: View) -> Edit:
    call = EditHarness(
        planned["op"],
        planned["kind"],
        planned["name"],
        planned.get("content"),
        planned.get("description"),
    )
    cited = [int(id) for id in planned["evidence"]]
    return harness_checks.to_edit(call, seen.get((call.kind, call.name)), cited)


def _preview(edits: list[Edit], seen: View) -> str:
    steps = []
    for edit in edits:
        key = (edit.kind, edit.name)
        steps.append(Step(key, "project", seen.get(key), written(0, edit)))
    return briefing.diff(steps)

"""The deciders, composed. Live runs, recovery, replay and the property tests all go through `advance`."""

from collections.abc import Callable, Iterator

from reprise.actors.deciders import (
    autonomous,
    calls,
    children,
    compaction,
    goals,
    halting,
    host,
    inbox,
    learning,
    timers,
    turn,
)
from reprise.events.autonomy import JobFinished
from reprise.events.base import Decision, Event, Input, handlers
from reprise.events.kernel import CellFinished, HostCallCancelled, McpAnswered, VariablesSaved
from reprise.events.learning import ErrandFinished
from reprise.events.model import ModelFailed
from reprise.events.record import Record
from reprise.events.session import RulesChanged, SessionResumed, Status, StatusChanged
from reprise.events.version import RULES
from reprise.projections.session import Session, apply

MAX_ROUNDS = 100_000  # rules that never settle are a bug

REACTIONS = (
    handlers(calls)
    | handlers(turn)
    | handlers(halting)
    | handlers(children)
    | handlers(host)
    | handlers(learning)
    | handlers(timers)
)
ORDERED_RULES: tuple[Callable[[Session], list[Decision]], ...] = (
    halting.enforce_time_limit,
    turn.run_next_cell,
    children.start_queued,
    children.answer_waiters,
    autonomous.name_new,
    autonomous.answer_waiters,
    turn.finish,
    goals.guard,
    timers.fire,
    children.report_to_parent,
    learning.refine,
    learning.review,
    learning.brief,
    compaction.open_context,
    compaction.start,
    inbox.deliver,
    goals.stop_waiting,
    turn.ask_model,
)


def decide(state: Session) -> list[Decision]:
    if state.turn.halting:
        if decisions := halting.wind_up(state):
            return decisions
    else:
        for rule in ORDERED_RULES:
            if decisions := rule(state):
                return decisions
    return [] if (now := status(state)) == state.turn.status else [StatusChanged(now)]


def status(state: Session) -> Status:
    if state.calls.parked:
        return "parked"
    working = state.turn.open or state.turn.halting or state.calls.open or state.kernel.cell or state.kernel.results
    if working or state.briefing.asking or state.learning.errands or state.kernel.mcp_calls:
        return "running"
    if state.family.busy or state.jobs.busy or goals.waits_for_timer(state):
        return "waiting"
    if timers.live(state):
        return "scheduled"
    return state.turn.ended.status if state.turn.ended else "idle"


def advance(state: Session, record: Record, next_id: Callable[[], int]) -> Iterator[Record]:
    """Apply an input and all that follows from it. Each record is yielded just after it has been applied."""
    apply(state, record)
    yield record
    react = REACTIONS.get(type(record.event))
    decisions = react(state, record.event, record) if react else []
    for _ in range(MAX_ROUNDS):
        for decision in decisions:
            decided = Record(next_id(), record.session, record.time, record.id, decision)
            apply(state, decided)
            yield decided
        if not (decisions := decide(state)):
            return
    raise AssertionError(f"the rules do not settle: {decisions}")


def upgrade(state: Session) -> list[Event]:
    """What is logged and applied before a session's next input, if it was last run under other rules."""
    if state.rules in (0, RULES):  # one that has not begun gets the version from its first event
        return []
    return [RulesChanged(RULES)]


def wake_at(state: Session) -> float | None:
    """When the passing of time alone will give a rule something to do."""
    return min(filter(None, (halting.deadline(state), timers.due_at(state))), default=None)


def recovery(state: Session) -> list[Input]:
    """The outcome of each effect that an earlier actor started and never saw end."""
    if not (state.turn.busy or state.jobs.running):
        return []
    inputs: list[Input] = [SessionResumed()]
    inputs += [HostCallCancelled(ticket) for tickets in state.family.awaited.values() for ticket in tickets]
    inputs += [HostCallCancelled(call.plan.asker) for call in state.calls.open.values() if call.plan.purpose == "llm"]
    inputs += [
        ModelFailed(id, "lost", "Reprise was restarted during the call", call.reserved)
        for id, call in state.calls.open.items()
        if call.request
    ]
    inputs += [HostCallCancelled(ticket) for ticket in state.jobs.awaited]
    inputs += [
        JobFinished(id, None, "Outcome unknown: Reprise was restarted, which ended it.") for id in state.jobs.running
    ]
    inputs += [
        McpAnswered(t, error="Outcome unknown: Reprise was restarted during the call.") for t in state.kernel.mcp_calls
    ]
    if state.turn.stopped:  # otherwise the refiner starts them again
        inputs += [ErrandFinished(id, "the session was stopped", failed=True) for id in state.learning.errands]
    if state.kernel.results:
        inputs.append(VariablesSaved(max(state.kernel.results), error="Reprise was restarted first"))
    if state.kernel.cell:
        note = (
            "Outcome unknown: Reprise was restarted during this cell, and will not run it again. It may have done "
            "none, some or all of its work, so check before you repeat it. Whatever it assigned is lost; "
            "earlier variables come back as they were last saved."
        )
        if state.kernel.lost:
            note += f" These variables were lost: {', '.join(state.kernel.lost)}."
        inputs.append(CellFinished(state.kernel.cell, "unknown", "", note))
    return inputs

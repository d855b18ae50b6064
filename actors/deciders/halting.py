"""Stopping a session and its tree in such a way that its next request is valid."""

from typing import Any

from reprise.events.autonomy import JobKilled
from reprise.events.base import Decision
from reprise.events.kernel import CellInterrupted, CellSkipped, HostAnswered
from reprise.events.learning import QuestionAnswered
from reprise.events.model import CallDropped, CallPlanned
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    Cause,
    ChildCancelled,
    Ending,
    Limit,
    MessageSent,
    SessionResumed,
    StopRequested,
    TurnEnded,
    TurnHalted,
)
from reprise.events.text.units import format_duration
from reprise.projections.family import Child
from reprise.projections.session import Session

MAX_RESUMES = 7


def halt(state: Session, status: Ending, reason: str, *, limit: Limit = "", cause: Cause = "") -> list[Decision]:
    if state.turn.halting:
        return []
    return [TurnHalted(status, reason, limit, cause), *stop_all_below(state, reason)]


def stop_all_below(state: Session, reason: str) -> list[Decision]:
    jobs = [JobKilled(id) for id in state.jobs.running if id not in state.jobs.killed]
    return [
        *jobs,
        *(decision for child in state.family.children.values() for decision in stop_child(state, child, reason)),
    ]


def stop_child(state: Session, child: Child, reason: str) -> list[Decision]:
    """Even one that seems idle or paused: the user or a sibling may have woken it."""
    waits_its_turn = child.spawn.name in state.family.queued and not state.family.paused
    cancelled: list[Decision] = [ChildCancelled(child.spawn.name)] if waits_its_turn else []
    return [*cancelled, MessageSent(child.spawn.id, StopRequested(reason))] if child.started else cancelled


def on_stop_requested(state: Session, event: StopRequested, record: Record) -> list[Decision]:
    return halt(state, "stopped", event.reason) if state.turn.busy else stop_all_below(state, event.reason)


def on_session_resumed(state: Session, event: SessionResumed, record: Record) -> list[Decision]:
    if state.turn.resumes > MAX_RESUMES:
        return halt(state, "failed", f"set aside after {state.turn.resumes} crashes with no progress between them")
    # The refiner starts its errands again, and asks anew.
    return [CallDropped(id) for id, call in state.calls.open.items() if call.plan.purpose in ("refine", "review")]


def on_branch_started(state: Session, event: BranchStarted, record: Record) -> list[Decision]:
    return [
        CellSkipped(call["id"], "Not run: the user went back to before this cell.") for call in state.conversation.owed
    ]


def answer(plan: CallPlanned, value: Any = None, error: str = "") -> list[Decision]:
    """Tell whoever waits for a call, if that is not the session itself."""
    if plan.purpose in ("turn", "compact"):
        return []
    return [(HostAnswered if plan.purpose == "llm" else QuestionAnswered)(plan.asker, value, error)]


def wind_up(state: Session) -> list[Decision]:
    halting = state.turn.halting
    assert halting
    decisions: list[Decision] = []
    for id, call in state.calls.open.items():
        if not call.dropped:
            decisions += [CallDropped(id), *answer(call.plan, error=halting.reason)]
    if state.kernel.cell and not state.kernel.interrupted:
        decisions.append(CellInterrupted(state.kernel.cell))
    if decisions or state.kernel.cell or state.calls.open or state.jobs.running:
        return decisions
    skipped = [CellSkipped(call["id"], f"Not run: {halting.reason}.") for call in state.conversation.owed]
    return [*skipped, TurnEnded(halting.status, halting.reason, limit=halting.limit, cause=halting.cause)]


def deadline(state: Session) -> float | None:
    limit_s, watch = state.config.limits.time_s, state.stopwatch
    if limit_s is None or watch.since is None or state.turn.halted:
        return None
    return watch.since + limit_s - watch.banked_s


def enforce_time_limit(state: Session) -> list[Decision]:
    if (at := deadline(state)) is None or state.now < at:
        return []
    waiting = state.family.busy or state.jobs.busy or state.turn.status == "waiting"
    if not (state.turn.open or waiting or any(c.plan.purpose == "llm" for c in state.calls.open.values())):
        return []  # it has answered, and only its bookkeeping is left
    limit = format_duration(state.config.limits.time_s or 0)
    return halt(state, "limit", f"the time limit of {limit} was reached (--max-time)")

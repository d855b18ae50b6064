"""Heartbeats and schedules. A timer fires only when the model can hear it, so late beats never pile up."""

from reprise.actors.deciders import inbox
from reprise.actors.deciders.serving import Asked, Refusal
from reprise.events.autonomy import Timer, TimerCancelled, TimerCancelRequested, TimerFired, TimerRequested, TimerSet
from reprise.events.base import Decision
from reprise.events.host_calls import CancelHeartbeat, CreateHeartbeat, ListTimers
from reprise.events.record import Record
from reprise.projections.session import Session

MAX_TIMERS = 20


def live(state: Session) -> dict[int, Timer]:
    """The timers that can fire. A stop pauses them. So does a limit, unless a new allowance comes each day."""
    if not state.timers.all or state.timers.paused:
        return {}
    ended = state.turn.ended
    at_a_limit = state.turn.halted and ended is not None and ended.status == "limit"
    if at_a_limit and not state.config.limits.daily_cost:
        return {}
    return state.timers.all


def due_at(state: Session) -> float | None:
    """When the next timer fires, or None while the model could not hear one."""
    timers = live(state)
    if not timers or state.turn.halting or not inbox.between_steps(state):
        return None
    return min(timer.at for timer in timers.values())


def fire(state: Session) -> list[Decision]:
    at = due_at(state)
    if at is None or at > state.now:
        return []
    unread = state.timers.unread(state.now)
    decisions: list[Decision] = []
    for id, timer in state.timers.all.items():
        if timer.at <= state.now and id not in unread:
            missed, following = _missed_and_next(state, id, timer)
            decisions.append(TimerFired(id, _message(id, timer, missed), missed, following))
    return decisions


def _missed_and_next(state: Session, id: int, timer: Timer) -> tuple[int, float | None]:
    if timer.every_s:
        missed = int((state.now - timer.at) // timer.every_s)
        following = timer.at + (missed + 1) * timer.every_s
        return missed, max(following, state.now + 0.001)  # rounding must not leave it due
    if timer.cron:
        reading = state.timers.readings[id]
        return reading.missed, reading.next
    return 0, None


def _message(id: int, timer: Timer, missed: int) -> str:
    whose = "The user's" if timer.owner == "user" else "Your own"
    what = "heartbeat" if timer.every_s else "schedule"
    lead = f"{whose} {what} {id}"
    if missed:
        lead += f" ({missed:,} missed)"
    return f"{lead}: {timer.text}"


def on_timer_requested(state: Session, event: TimerRequested, record: Record) -> list[Decision]:
    return [TimerSet(event.timer)]


def on_timer_cancel_requested(state: Session, event: TimerCancelRequested, record: Record) -> list[Decision]:
    if event.timer not in state.timers.all:
        return []
    return [TimerCancelled(event.timer)]


def serve_create_heartbeat(state: Session, call: CreateHeartbeat, asked: Asked) -> list[Decision]:
    """`jobs.name_new` gives the answer, once the event has its id."""
    if len(state.timers.all) >= MAX_TIMERS:
        raise Refusal("too_many_timers", f"there are already {MAX_TIMERS} timers: cancel one")
    timer = Timer(call.text, "agent", state.now + call.every_s, call.every_s)
    return [TimerSet(timer, asked.ticket)]


def serve_list_timers(state: Session, call: ListTimers, asked: Asked) -> list[Decision]:
    listed = [
        {"id": id, "text": timer.text, "owner": timer.owner, "every_s": timer.every_s, "cron": timer.cron}
        for id, timer in state.timers.all.items()
    ]
    return [asked.answer(listed)]


def serve_cancel_heartbeat(state: Session, call: CancelHeartbeat, asked: Asked) -> list[Decision]:
    timer = state.timers.all.get(call.timer)
    if timer is None:
        raise Refusal("no_such_timer", f"there is no heartbeat {call.timer}")
    if timer.owner != "agent":
        raise Refusal("users_timer", f"{call.timer} is the user's, and only they can cancel it")
    return [TimerCancelled(call.timer), asked.answer()]

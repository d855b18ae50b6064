"""Heartbeats and schedules. A timer fires only when the model can hear it, so late beats never pile up."""

import itertools
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from cronsim import CronSim

from reprise.actors.deciders import inbox
from reprise.events.autonomy import Timer, TimerCancelled, TimerCancelRequested, TimerFired, TimerRequested, TimerSet
from reprise.events.base import Decision
from reprise.events.record import Record
from reprise.projections.session import Session

MAX_COUNTED = 1000


def cron_times(cron: str, zone: str, after: float) -> Iterator[float]:
    return (moment.timestamp() for moment in CronSim(cron, datetime.fromtimestamp(after, ZoneInfo(zone))))


def live(state: Session) -> dict[int, Timer]:
    """A stop pauses them. So does a limit, unless a new allowance comes each day."""
    turn = state.turn
    spent = turn.halted and turn.ended and turn.ended.status == "limit" and not state.config.limits.daily_cost
    return {} if not state.timers.all or state.timers.paused or spent else state.timers.all


def due_at(state: Session) -> float | None:
    if not (timers := live(state)) or state.turn.halting or not inbox.between_steps(state):
        return None
    return min(timer.at for timer in timers.values())


def fire(state: Session) -> list[Decision]:
    if (at := due_at(state)) is None or at > state.now:
        return []
    return [_fired(id, timer, state.now) for id, timer in state.timers.all.items() if timer.at <= state.now]


def _fired(id: int, timer: Timer, now: float) -> TimerFired:
    missed, following = 0, None
    if timer.every_s:
        missed = int((now - timer.at) // timer.every_s)
        following = max(timer.at + (missed + 1) * timer.every_s, now + 0.001)
    elif timer.cron:
        past = itertools.takewhile(lambda at: at <= now, cron_times(timer.cron, timer.zone, timer.at))
        missed = len(list(itertools.islice(past, MAX_COUNTED)))
        following = next((at for at in cron_times(timer.cron, timer.zone, now) if at > now), None)
    what = f"heartbeat {id}" if timer.every_s else f"schedule {id}"
    lead = f"The user's {what}" if timer.owner == "user" else f"Your own {what}"
    return TimerFired(id, f"{lead}{f' ({missed:,} missed)' * bool(missed)}: {timer.text}", missed, following)


def on_timer_requested(state: Session, event: TimerRequested, record: Record) -> list[Decision]:
    return [TimerSet(event.timer)]


def on_timer_cancel_requested(state: Session, event: TimerCancelRequested, record: Record) -> list[Decision]:
    return [TimerCancelled(event.timer)] if event.timer in state.timers.all else []

"""Cron schedules on the calendar. The answers depend on the time-zone database, so deciders get them from the log."""

import logging
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from reprise.events.autonomy import ScheduleRead, Timer

MAX_COUNTED = 1000
logger = logging.getLogger(__name__)


def cron_times(cron: str, zone: str, after: float) -> Iterator[float]:
    """The times that a cron expression names in a zone, from after a given one."""
    start = datetime.fromtimestamp(after, ZoneInfo(zone))
    return (moment.timestamp() for moment in CronSim(cron, start))


def read_schedule(id: int, timer: Timer, now: float) -> ScheduleRead:
    """How often a schedule that is due has come round again since, and when it next will.

    One that this machine can no longer read fires once more, and ends.
    """
    try:
        return ScheduleRead(id, _missed(timer, now), _following(timer, now))
    except (ZoneInfoNotFoundError, CronSimError) as error:
        logger.error("schedule %d ends, since it cannot be read: %s", id, error)
        return ScheduleRead(id, 0, None)


def _missed(timer: Timer, now: float) -> int:
    missed = 0
    for at in cron_times(timer.cron, timer.zone, timer.at):
        if at > now or missed == MAX_COUNTED:
            break
        missed += 1
    return missed


def _following(timer: Timer, now: float) -> float | None:
    for at in cron_times(timer.cron, timer.zone, now):
        if at > now:  # in the hour that a change of the clocks repeats, the first may be past
            return at
    return None

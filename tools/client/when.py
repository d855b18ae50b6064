"""When a schedule fires, as people write it."""

import os
import re
import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from reprise.events.autonomy import Timer
from reprise.events.errors import UsageError
from reprise.events.text import encodable
from reprise.events.text.units import MAX_YEARS, format_duration, parse_duration

MIN_HEARTBEAT_S = 0.1
MAX_AHEAD_S = MAX_YEARS * 365 * 86400
CRON_FIELDS = 5
_TWELVE_HOUR = re.compile(r"(\d{1,2})(?::(\d\d))?\s*(am|pm)")
_TWENTY_FOUR_HOUR = re.compile(r"(\d{1,2}):(\d\d)(?::(\d\d))?")
_FORMS = '"in 30m", "every 2h", "17:30", "2027-03-01 09:00", or cron such as "0 9 * * 1-5"'


def local_zone() -> str:
    """Return the name of the user's time zone."""
    import tzlocal

    try:
        zone = ZoneInfo(tzlocal.get_localzone_name() or "UTC")
        # tzlocal ignores a TZ that is a rule, such as JST-9, and names the system's zone instead.
        variable = os.environ.get("TZ", zone.key)
        offset = timedelta(seconds=time.localtime().tm_gmtoff)
        if not variable.endswith(zone.key) and datetime.now(zone).utcoffset() != offset:
            raise ValueError(f"TZ is {variable!r}")
        return zone.key
    except (LookupError, ValueError) as error:
        raise UsageError(f"cannot tell your time zone ({error}): set TZ to a name such as Europe/Paris") from None


def parse_timer(when: str, text: str, now: float, zone: str | None = None) -> Timer:
    """Return the timer that sends `text` after a delay, at each period, by cron, or at a time in that zone."""
    text = encodable(text)
    if not text.strip():
        raise UsageError("the message is empty")
    words = when.lower().split()
    when = " ".join(words)
    first, _, rest = when.partition(" ")
    if first in ("in", "every"):
        seconds = max(MIN_HEARTBEAT_S, parse_duration(rest))
        if first == "every":
            return Timer(text, "user", now + seconds, every_s=seconds)
        return Timer(text, "user", now + seconds)
    zone = zone or local_zone()
    if len(words) >= CRON_FIELDS:
        return Timer(text, "user", _first_cron_time(when, now, zone), cron=when, zone=zone)
    return Timer(text, "user", _future_time(when, now, zone), zone=zone)


def _first_cron_time(cron: str, now: float, zone: str) -> float:
    from cronsim import CronSimError

    from reprise.actors.schedules import cron_times

    try:
        return next(at for at in cron_times(cron, zone, now) if at > now)
    except (CronSimError, StopIteration, ValueError) as error:
        raise UsageError(f"{cron!r} is not a cron expression that ever fires: {error}") from None


def _future_time(when: str, now: float, zone: str) -> float:
    try:
        local_now = datetime.fromtimestamp(now, ZoneInfo(zone))
        at = _moment(when.removeprefix("at "), local_now).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{when!r} is not a time: use {_FORMS}") from None
    if at <= now:
        raise UsageError(f"{when!r} is in the past, in {zone}")
    if at > now + MAX_AHEAD_S:
        raise UsageError(f"{when!r} is over {MAX_YEARS} years away")
    return at


def _moment(when: str, now: datetime) -> datetime:
    """Return the next time that the clock shows `when`, or else the ISO date and time that it is."""
    if clock := _time_of_day(when):
        hour, minute, second = clock
        moment = now.replace(hour=hour, minute=minute, second=second, microsecond=0)
        if moment <= now:
            moment += timedelta(days=1)
        return moment
    moment = datetime.fromisoformat(when.upper())
    return moment.replace(tzinfo=moment.tzinfo or now.tzinfo)


def _time_of_day(when: str) -> tuple[int, int, int] | None:
    """Return the hour, minute and second of a time such as "17:30" or "5pm"."""
    if found := _TWENTY_FOUR_HOUR.fullmatch(when):
        hour, minute, second = map(int, found.groups("0"))
        return hour, minute, second
    found = _TWELVE_HOUR.fullmatch(when)
    if not found:
        return None
    hour = int(found[1])
    if not 1 <= hour <= 12:
        raise ValueError(when)
    hour %= 12
    if found[3] == "pm":
        hour += 12
    return hour, int(found[2] or 0), 0


def heartbeat(every: str | float, text: str) -> Timer:
    return parse_timer(f"every {every}", text, time.time())


def describe(timer: Timer) -> str:
    """Return how often a timer fires."""
    if timer.every_s:
        return f"every {format_duration(timer.every_s)}"
    if timer.cron:
        return f"{timer.cron} ({timer.zone})"
    return "once"

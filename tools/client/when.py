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
_CLOCK = re.compile(r"(\d{1,2})(?::(\d\d))?\s*(am|pm)|(\d{1,2}):(\d\d)(?::(\d\d))?")
_FORMS = '"in 30m", "every 2h", "17:30", "2027-03-01 09:00", or cron such as "0 9 * * 1-5"'


def local_zone() -> str:
    import tzlocal

    try:
        zone = ZoneInfo(tzlocal.get_localzone_name() or "UTC")
        tz, offset = os.environ.get("TZ", zone.key), timedelta(seconds=time.localtime().tm_gmtoff)
        if not tz.endswith(zone.key) and datetime.now(zone).utcoffset() != offset:  # tzlocal ignores a rule like JST-9
            raise ValueError(f"TZ is {tz!r}")
        return zone.key
    except (LookupError, ValueError) as error:
        raise UsageError(f"cannot tell your time zone ({error}): set TZ to a name such as Europe/Paris") from None


def parse_timer(when: str, text: str, now: float, zone: str | None = None) -> Timer:
    if not (text := encodable(text)).strip():
        raise UsageError("the message is empty")
    word, _, rest = (when := " ".join(when.lower().split())).partition(" ")
    if word in ("in", "every"):
        seconds = max(MIN_HEARTBEAT_S, parse_duration(rest))
        return Timer(text, "user", now + seconds, seconds * (word == "every"))
    zone = zone or local_zone()
    if len(when.split()) >= 5:
        from cronsim import CronSimError

        from reprise.actors.deciders.timers import cron_times

        try:
            return Timer(text, "user", next(at for at in cron_times(when, zone, now) if at > now), cron=when, zone=zone)
        except (CronSimError, StopIteration, ValueError) as error:
            raise UsageError(f"{when!r} is not a cron expression that ever fires: {error}") from None
    try:
        at = _time(rest if word == "at" else when, datetime.fromtimestamp(now, ZoneInfo(zone))).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(f"{when!r} is not a time: use {_FORMS}") from None
    if at <= now:
        raise UsageError(f"{when!r} is in the past, in {zone}")
    if at > now + MAX_YEARS * 365 * 86400:
        raise UsageError(f"{when!r} is over {MAX_YEARS} years away")
    return Timer(text, "user", at, zone=zone)


def _time(when: str, now: datetime) -> datetime:
    if not (clock := _CLOCK.fullmatch(when)):
        moment = datetime.fromisoformat(when.upper())
        return moment if moment.tzinfo else moment.replace(tzinfo=now.tzinfo)
    if clock[3] and not 1 <= int(clock[1]) <= 12:
        raise ValueError(when)
    hour = int(clock[1]) % 12 + 12 * (clock[3] == "pm") if clock[3] else int(clock[4])
    moment = now.replace(hour=hour, minute=int(clock[2] or clock[5] or 0), second=int(clock[6] or 0), microsecond=0)
    return moment if moment > now else moment + timedelta(days=1)


def heartbeat(every: str | float, text: str) -> Timer:
    return parse_timer(f"every {every}", text, time.time())


def describe(timer: Timer) -> str:
    if timer.every_s:
        return f"every {format_duration(timer.every_s)}"
    return f"{timer.cron} ({timer.zone})" if timer.cron else "once"

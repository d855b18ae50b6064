"""Durations as people write them."""

import re

from reprise.events.errors import UsageError

MAX_YEARS = 100  # so that a time this far ahead still has a date
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"([0-9]{1,9}(?:\.[0-9]+)?)"
_DURATION = re.compile(rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m)?(?:{_NUMBER}s?)?")


def parse_duration(text: str | float) -> float:
    match = _DURATION.fullmatch("".join(str(text).lower().split()))
    parts = match.groups("0") if match else ()
    seconds = sum(float(part) * unit for part, unit in zip(parts, _SECONDS.values(), strict=False))
    if seconds <= 0:
        raise UsageError(f"{text!r} is not a duration above zero, such as 90, 90s, 5m or 1h30m")
    if seconds > MAX_YEARS * 365 * _SECONDS["d"]:
        raise UsageError(f"{text!r} is over {MAX_YEARS} years")
    return seconds


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    parts, rest = [], round(seconds)
    for unit, size in _SECONDS.items():
        count, rest = divmod(rest, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts[:2])

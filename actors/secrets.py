"""Keeping known secret values out of the log."""

from collections.abc import Collection, Mapping
from typing import TypeVar

import msgspec

from reprise.events.base import Event
from reprise.events.blobs import map_strings

E = TypeVar("E", bound=Event)
MIN_CHARS = 8  # shorter values, as in DEBUG=1, occur in ordinary text


def secret_values(environ: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """API keys, and the variables that were passed to cells with --env, by name."""
    names = (name for name in environ if name in passed or name.endswith(("_API_KEY", "_AUTH_TOKEN")))
    return {name: environ[name] for name in names if len(environ[name]) >= MIN_CHARS}


def redact(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        text = text.replace(value, f"[redacted ${name}]")
    return text


def redact_event(event: E, secrets: Mapping[str, str]) -> E:
    data = msgspec.json.encode(event)
    if not any(msgspec.json.encode(value)[1:-1] in data for value in secrets.values()):
        return event
    return msgspec.convert(map_strings(msgspec.json.decode(data), lambda text: redact(text, secrets)), type(event))

"""Long strings leave an event's JSON for the `blobs` table, where equal ones are stored once."""

import hashlib
from collections.abc import Callable
from typing import Any

import msgspec

from reprise.events.base import Event

INLINE_CHARS = 3000
MARK = "blob:sha256:"


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {key: map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [map_strings(item, change) for item in value]
    return value


def pack(event: Event, blobs: dict[str, str]) -> str:
    """The event as JSON text. Its long strings are added to `blobs`."""
    data = msgspec.json.encode(event).decode()
    if len(data) <= INLINE_CHARS and MARK not in data:
        return data

    def move(text: str) -> str:
        # A string that only looks like a reference moves too, so every reference in the log is real.
        if len(text) <= INLINE_CHARS and not text.startswith(MARK):
            return text
        digest = hashlib.sha256(text.encode()).hexdigest()
        blobs[digest] = text
        return MARK + digest

    return msgspec.json.encode(map_strings(msgspec.json.decode(data), move)).decode()


def unpack(data: str, fetch: Callable[[str], str]) -> bytes:
    def restore(text: str) -> str:
        return fetch(text.removeprefix(MARK)) if text.startswith(MARK) else text

    return msgspec.json.encode(map_strings(msgspec.json.decode(data), restore))

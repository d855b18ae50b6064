"""Keeping known secret values out of the log."""

import os
from collections.abc import Callable, Collection, Mapping
from typing import TypeVar

import msgspec

from reprise.events import autonomy, kernel, learning, model, session
from reprise.events.base import Event
from reprise.events.mcp import servers_in
from reprise.events.storage.blobs import map_strings
from reprise.events.values import Value
from reprise.kernel_bridge.sandbox.environment import SECRET_NAME

E = TypeVar("E", bound=Value)
_FROM_OUTSIDE = (
    autonomy.GoalSet,
    autonomy.TimerRequested,
    kernel.HostCalled,
    kernel.HostRead,
    kernel.McpAnswered,
    kernel.UserCellRequested,
    learning.BriefingReceived,
    learning.ErrandFinished,
    model.ModelFailed,
    session.MessageReceived,
)
_KEYS = ("_API_KEY", "_AUTH_TOKEN")


def secret_values(environ: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """Return, by name, the API keys and the variables that were passed to cells with --env or to MCP servers."""
    values = {name: environ[name] for name in environ if name in passed or name.endswith(_KEYS)}
    for server in servers_in(environ).values():
        values.update(server.env)
        for name, header in server.headers.items():
            if "/json" not in header:  # a media type is no secret
                values[name] = header.rpartition(" ")[2]  # without a scheme such as "Bearer"
    return {name: value for name, value in values.items() if _is_secret(name, value)}


def with_earlier(environ: dict[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with the secrets that a tree had before, since a variable or a job may still hold one.

    Each is named as a key, so that it is redacted and no cell gets it.
    """
    gone = sorted(set(earlier.values()) - set(environ.values()))
    kept = {f"EARLIER_{number}_AUTH_TOKEN": value for number, value in enumerate(gone, 1)}
    return environ | kept


def _is_secret(name: str, value: str) -> bool:
    """Return whether to redact a value. Ones such as `1`, `production` or `/data` occur in ordinary text."""
    if len(value) < 8:
        return False
    if SECRET_NAME.search(name) and not name.endswith(_KEYS):
        return True
    is_word = value.isalpha() and len(value) < 16
    is_path = value.startswith("/") and os.path.exists(value)
    return not is_word and not is_path


def redact(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        text = text.replace(value, f"[redacted ${name}]")
    return text


def redact_event(event: E, secrets: Mapping[str, str]) -> E:
    """Return the event with the secrets redacted from all its strings."""
    data = msgspec.json.encode(event)
    if not any(_as_in_json(value) in data for value in secrets.values()):
        return event
    redacted = map_strings(msgspec.json.decode(data), lambda text: redact(text, secrets))
    return msgspec.convert(redacted, type(event))


def _as_in_json(text: str) -> bytes:
    return msgspec.json.encode(text)[1:-1]


def redact_input(event: Event, secrets: Callable[[], Mapping[str, str]]) -> Event:
    """Return an input as it may be logged.

    A reply stays as it is, since it is signed. Outputs were redacted already, before they were shortened.
    """
    if isinstance(event, session.SessionCreated | session.ContextReplaced) and event.context:
        return msgspec.structs.replace(event, context=redact_event(event.context, secrets()))
    if isinstance(event, _FROM_OUTSIDE):
        return redact_event(event, secrets())
    return event

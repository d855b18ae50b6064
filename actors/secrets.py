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
    *(session.MessageReceived, autonomy.GoalSet, autonomy.TimerRequested, model.ModelFailed),
    *(kernel.UserCellRequested, kernel.McpAnswered, kernel.HostCalled, kernel.HostRead),
    *(learning.BriefingReceived, learning.ErrandFinished),
)
_KEYS = ("_API_KEY", "_AUTH_TOKEN")


def secret_values(environ: Mapping[str, str], passed: Collection[str]) -> dict[str, str]:
    """API keys, and the variables that were passed to cells with --env or to MCP servers, by name."""
    names = (name for name in environ if name in passed or name.endswith(_KEYS))
    values = {name: environ[name] for name in names}
    for server in servers_in(environ).values():
        values |= server.env | {
            name: value.rpartition(" ")[2] for name, value in server.headers.items() if "/json" not in value
        }
    return {name: value for name, value in values.items() if _is_secret(name, value)}


def with_earlier(environ: dict[str, str], earlier: Mapping[str, str]) -> dict[str, str]:
    """A variable or a job may still hold a secret that a tree no longer has. It stays, named as a key that no cell gets."""
    gone = sorted(set(earlier.values()) - set(environ.values()))
    return environ | {f"EARLIER_{number}_AUTH_TOKEN": value for number, value in enumerate(gone, 1)}


def _is_secret(name: str, value: str) -> bool:
    """Values such as `1`, `production` or `/data` occur in ordinary text, which redacting them would garble."""
    if len(value) < 8:
        return False
    if SECRET_NAME.search(name) and not name.endswith(_KEYS):
        return True
    return not ((value.isalpha() and len(value) < 16) or (value.startswith("/") and os.path.exists(value)))


def redact(text: str, secrets: Mapping[str, str]) -> str:
    for name, value in secrets.items():
        text = text.replace(value, f"[redacted ${name}]")
    return text


def redact_event(event: E, secrets: Mapping[str, str]) -> E:
    data = msgspec.json.encode(event)
    if not any(msgspec.json.encode(value)[1:-1] in data for value in secrets.values()):
        return event
    return msgspec.convert(map_strings(msgspec.json.decode(data), lambda text: redact(text, secrets)), type(event))


def redact_input(event: Event, secrets: Callable[[], Mapping[str, str]]) -> Event:
    """A reply stays as it is, since it is signed. Outputs are redacted before they are shortened."""
    if isinstance(event, session.SessionCreated | session.ContextReplaced) and event.context:
        return msgspec.structs.replace(event, context=redact_event(event.context, secrets()))
    return redact_event(event, secrets()) if isinstance(event, _FROM_OUTSIDE) else event

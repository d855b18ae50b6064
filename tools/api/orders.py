"""Keyword arguments, checked by the code that checks flags."""

import os
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

from reprise.actors.deciders.schemas import schema_fault
from reprise.events import settings
from reprise.events.config import Schema
from reprise.events.errors import UsageError
from reprise.tools.client import when
from reprise.tools.client.context import from_value
from reprise.tools.client.sessions import SessionRequest

StrPath = str | os.PathLike[str]


def folder(path: StrPath) -> Path:
    if not (found := Path(path).expanduser().resolve()).is_dir():
        raise UsageError(f"cwd: {found} is not a folder")
    return found


def flags(given: dict[str, Any]) -> settings.Values:
    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    raw = {name.removesuffix("_"): plain(value) for name, value in given.items() if value is not None}  # `with_`
    return settings.parse(raw, Path.cwd(), str)


def order(
    prompt: str | None,
    *,
    name: str | None = None,
    context: object = None,
    schema: Schema | None = None,
    goal: bool = False,
    heartbeat: tuple[str | float, str] | None = None,
    mcp: dict[str, dict[str, Any]] | None = None,
    **given: Any,
) -> SessionRequest:
    expected = {"prompt": (prompt, str), "name": (name, str), "schema": (schema, dict), "mcp": (mcp, dict)}
    for label, (value, kind) in expected.items():
        if value is not None and not isinstance(value, kind):
            raise UsageError(f"{label} is not a {kind.__name__}" + ": pass data as context=" * (label == "prompt"))
    if schema and (fault := schema_fault(schema)):
        raise UsageError(f"schema: {fault}")
    if heartbeat and not (isinstance(heartbeat, tuple | list) and len(heartbeat) == 2):
        raise UsageError('heartbeat: give a period and a message, as in ("5m", "check the build")')
    timers = (when.heartbeat(*heartbeat),) if heartbeat else ()
    return SessionRequest(
        prompt, name, flags(given), schema, partial(from_value, context), goal, timers, mcp or {}, warn=warn
    )

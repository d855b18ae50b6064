"""Keyword arguments, checked by the code that checks flags."""

import os
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

from reprise.actors.deciders.schemas import schema_fault
from reprise.events.config import Schema
from reprise.events.errors import UsageError
from reprise.tools import settings, when
from reprise.tools.context import from_value
from reprise.tools.sessions import Order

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
) -> Order:
    if not isinstance(prompt, str | None):
        raise UsageError(f"the prompt must be a str, not {type(prompt).__name__}: pass data as context=")
    if schema is not None and (fault := schema_fault(schema) if isinstance(schema, dict) else "it is not a dict"):
        raise UsageError(f"schema: {fault}")
    if heartbeat and not (isinstance(heartbeat, tuple | list) and len(heartbeat) == 2):
        raise UsageError('heartbeat: give a period and a message, as in ("5m", "check the build")')
    timers = (when.heartbeat(*heartbeat),) if heartbeat else ()
    return Order(prompt, name, flags(given), schema, partial(from_value, context), goal, timers, mcp or {}, warn=warn)

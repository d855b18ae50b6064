"""Keyword arguments, checked by the code that checks flags."""

import io
import json
import os
import time
import warnings
from pathlib import Path
from typing import Any

from reprise.actors.deciders.schemas import schema_fault
from reprise.events.config import Context, Schema
from reprise.events.errors import UsageError
from reprise.events.preview import describe
from reprise.events.store import Store
from reprise.events.text import encodable
from reprise.tools import context as contexts
from reprise.tools import settings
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
    made = Order(prompt, name, flags(given), schema, lambda store: _context(context, store), goal, mcp=mcp or {})
    made.warn = warnings.warn
    if heartbeat:
        if not isinstance(heartbeat, tuple | list) or len(heartbeat) != 2:
            raise UsageError('heartbeat: give a period and a message, as in ("5m", "check the build")')
        from reprise.tools.when import parse_timer

        made.timers = (parse_timer(f"every {heartbeat[0]}", heartbeat[1], time.time()),)
    return made


def _context(value: object, store: Store) -> Context | None:
    if value is None:
        return None
    if isinstance(value, os.PathLike):
        return contexts.from_path(Path(value), store)
    if isinstance(value, str):
        return contexts.from_stream("context", io.BytesIO(encodable(value).encode()), store)
    try:
        data = json.dumps(
            value, allow_nan=False
        ).encode()  # which refuses what JSON would change, such as NaN and bytes
    except (TypeError, ValueError) as error:
        raise UsageError(f"context must be a str, a Path or JSON data: {error}") from None
    return Context(store.put([data]), "json", describe(json.loads(data)))

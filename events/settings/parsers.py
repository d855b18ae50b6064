"""One setting's value, as a flag, a TOML file or a Python call gives it. Each parser returns it checked, or refuses it."""

import math
import re
from collections.abc import Callable
from typing import Any

import msgspec

from reprise.events.config import ENDPOINT_NAME, Endpoint
from reprise.events.errors import UsageError


def number(kind: type[int] | type[float], least: float) -> Callable[[Any], Any]:
    def parse(raw: Any) -> Any:
        try:
            value = kind(str(raw).removeprefix("$"))
        except ValueError:
            value = math.nan
        if not least <= value < 1e15:
            raise UsageError(f"{raw!r} is not {'a whole number' if kind is int else 'a number'} of at least {least:g}")
        return value

    return parse


def choice(*options: str) -> Callable[[Any], str]:
    def parse(raw: Any) -> str:
        if str(raw).lower() not in options:
            raise UsageError(f"{raw!r} is not one of {', '.join(filter(None, options))}")
        return str(raw).lower()

    return parse


def switch(raw: Any) -> bool:
    return choice("true", "false")(raw) == "true"


def text(raw: Any) -> str:
    if not isinstance(raw, str):
        raise UsageError(f"{raw!r} is not text: put it in quotes")
    return raw.strip()


def texts(raw: Any) -> tuple[str, ...]:
    """An unset shell variable gives an empty one, which as a gate would always pass, and as a path would allow all of `.`."""
    if not all(found := tuple(map(text, raw if isinstance(raw, list | tuple) else [raw]))):
        raise UsageError("it is empty")
    return found


def names(raw: Any) -> tuple[str, ...]:
    if not all(name.isidentifier() for name in texts(raw)):
        raise UsageError("give only the variable's name; its value comes from your environment")
    return texts(raw)


def patterns(raw: Any) -> tuple[str, ...]:
    for pattern in texts(raw):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f"{pattern!r} is not a regular expression: {error}") from None
    return texts(raw)


def model(raw: Any) -> str:
    if text(raw).startswith("script:"):
        raise UsageError("only the session's own model can be a script")
    return text(raw)


def base_url(owner: str, url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
        raise UsageError(f"{owner} needs a url such as http://localhost:8000/v1, with no password or query in it")
    return url


def default_api(url: str) -> str:
    return "responses" if re.match(r"https://([\w-]+\.)?api\.openai\.com(:443)?(/|$)", url.lower()) else "chat"


def _endpoint(name: str, raw: Any) -> Endpoint:
    if not re.fullmatch(ENDPOINT_NAME, name) or name == "script":
        raise UsageError(f"{name!r} cannot name an endpoint: use letters, digits and dashes")
    if not isinstance(raw, dict) or raw.keys() - set(Endpoint.__struct_fields__):
        raise UsageError(f"[endpoints.{name}] is a table that takes only url, key_env and api")
    found = msgspec.convert({"api": default_api(str(raw.get("url")))} | raw, Endpoint)
    if found.url or name != "openai" or "api" not in raw:
        base_url(name, found.url)
    names(found.key_env or [])
    return found


def endpoints(raw: Any) -> dict[str, Endpoint]:
    if not isinstance(raw, dict):
        raise UsageError("write each endpoint as a table, [endpoints.NAME], in the settings file")
    return {name: _endpoint(name, table) for name, table in raw.items()}

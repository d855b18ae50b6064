"""Reading a project's `.mcp.json`."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec

from reprise.events.errors import UsageError
from reprise.events.mcp import Server
from reprise.events.settings.project import Project
from reprise.events.storage.blobs import map_strings
from reprise.events.storage.log import Log
from reprise.events.text import read_text

_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")


class File(msgspec.Struct):
    servers: dict[str, Any] = msgspec.field(name="mcpServers")


def parse_file(content: str, path: Path) -> dict[str, Any]:
    try:
        return msgspec.json.decode(content, type=File).servers
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a JSON object with `mcpServers`: {error}") from None


def _expand(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        if (found := os.environ.get(match[1], match[2])) is None:
            raise UsageError(f"the variable {match[1]} is not set")
        return found

    return _VARIABLE.sub(value, text)


def _expanded(raw: Any) -> Server:
    """A variable in the arguments or the URL joins `env`, whose values are redacted."""
    written, server = msgspec.convert(raw, Server), msgspec.convert(map_strings(raw, _expand), Server)
    names = (name for name, _ in _VARIABLE.findall(" ".join([written.url, *written.args])) if name in os.environ)
    return msgspec.structs.replace(server, env={name: os.environ[name] for name in names} | server.env)


def servers(described: Mapping[str, Any], warn: Callable[[str], None], expand: bool) -> dict[str, Server]:
    """One bad server is left out, with its reason."""
    found: dict[str, Server] = {}
    for name, raw in described.items():
        try:
            server = _expanded(raw) if expand else msgspec.convert(raw, Server)
            if bool(server.command) == bool(server.url):
                raise UsageError("it needs either a command or a url")
            found |= {} if server.disabled else {name: server}
        except (msgspec.ValidationError, UsageError) as error:
            warn(f"leaving out the MCP server {name!r}: {error}")
    return found


def trusted_servers(project: Project, log: Log, warn: Callable[[str], None]) -> dict[str, Server]:
    """A cell can write this file, so nothing in it may keep a command, such as `stop`, from reaching the session."""
    try:
        if content := project.mcp.is_file() and read_text(project.mcp):
            if project.trusts(content, log):
                return servers(parse_file(content, project.mcp), warn, expand=True)
            warn(f"ignoring {project.mcp} until you run `reprise trust`")
    except UsageError as error:
        warn(f"ignoring the project's MCP servers: {error}")
    return {}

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


class McpFile(msgspec.Struct):
    servers: dict[str, Any] = msgspec.field(name="mcpServers")


def parse_file(content: str, path: Path) -> dict[str, Any]:
    """Return the description of each server in the file, unchecked."""
    try:
        return msgspec.json.decode(content, type=McpFile).servers
    except msgspec.DecodeError as error:
        raise UsageError(f"{path} is not a JSON object with `mcpServers`: {error}") from None


def _value_of(variable: re.Match[str]) -> str:
    name, default = variable.groups()
    value = os.environ.get(name, default)
    if value is None:
        raise UsageError(f"the variable {name} is not set")
    return value


def _expand(text: str) -> str:
    return _VARIABLE.sub(_value_of, text)


def _expanded(raw: Any) -> Server:
    """Return the server with its variables filled in.

    A variable in the arguments or the URL joins `env`, whose values are redacted.
    """
    written = msgspec.convert(raw, Server)
    server = msgspec.convert(map_strings(raw, _expand), Server)
    used = {}
    for name, _ in _VARIABLE.findall(" ".join([written.url, *written.args])):
        if name in os.environ:
            used[name] = os.environ[name]
    return msgspec.structs.replace(server, env=used | server.env)


def _checked(raw: Any, expand: bool) -> Server:
    if expand:
        server = _expanded(raw)
    else:
        server = msgspec.convert(raw, Server)
    if bool(server.command) == bool(server.url):
        raise UsageError("it needs either a command or a url")
    return server


def servers(described: Mapping[str, Any], warn: Callable[[str], None], expand: bool) -> dict[str, Server]:
    """Return the servers that are enabled. A bad one is left out, with its reason."""
    found = {}
    for name, raw in described.items():
        try:
            server = _checked(raw, expand)
        except (msgspec.ValidationError, UsageError) as error:
            warn(f"leaving out the MCP server {name!r}: {error}")
            continue
        if not server.disabled:
            found[name] = server
    return found


def trusted_servers(project: Project, log: Log, warn: Callable[[str], None]) -> dict[str, Server]:
    """Return the project's servers, if its file is trusted. A fault in the file is only a warning.

    A cell can write this file, so nothing in it may keep a command from reaching the session.
    """
    if not project.mcp.is_file():
        return {}
    try:
        content = read_text(project.mcp)
        if not content:
            return {}
        if project.trusts(content, log):
            return servers(parse_file(content, project.mcp), warn, expand=True)
        warn(f"ignoring {project.mcp} until you run `reprise trust`")
    except UsageError as error:
        warn(f"ignoring the project's MCP servers: {error}")
    return {}

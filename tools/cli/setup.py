"""Commands for keys, trust and settings."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from reprise.actors.models import registry
from reprise.events.errors import UsageError
from reprise.events.home import Home, write_private
from reprise.events.settings import DEFAULT_CONFIG, SETTINGS, from_toml, home_settings, known, parse, parsers
from reprise.events.settings.project import Project, settings_here
from reprise.events.text import read_text
from reprise.tools.cli.terminal import connect, emit, json_option, note, say, table
from reprise.tools.client import housekeeping, mcp
from reprise.tools.client.connection import Client
from reprise.tools.client.surroundings import environment, stored_keys


@click.command()
@click.argument("provider", default=registry.DEFAULT)
@click.option("--base-url", metavar="URL", help="Store an endpoint too.")
@click.option("--forget", is_flag=True, help="Remove what is stored for this provider.")
def login(provider: str, base_url: str | None, forget: bool) -> None:
    """Store an API key, typed or piped. A key in the environment still comes first.

    PROVIDER is anthropic, which is the default, or the prefix of another's models, such as openai.
    """
    key_names = _key_names(provider.lower())
    url_name = f"{provider.upper()}_BASE_URL"
    client = connect()
    home = client.home
    keys = stored_keys(home)
    if forget:
        for name in (*key_names, url_name):
            keys.pop(name, None)
    else:
        if base_url:
            keys[url_name] = parsers.base_url("--base-url", base_url)
        keys[key_names[0]] = _read_key()
    home.create()
    write_private(home.keys, msgspec.json.encode(keys))
    if forget:
        note(f"removed from {home.keys}")
        return
    stored = f"stored in {home.keys}"
    if url_name in keys:
        stored += f", for {keys[url_name]}"
    note(stored)
    if advice := missing_key_here(client):
        note(f"for the model in your settings, {advice}")


def _key_names(provider: str) -> tuple[str, ...]:
    """Return the variables that hold a provider's key, or refuse a name that is no provider with a key."""
    with_keys = [name for name in registry.provider_names() if registry.provider_named(name).key_names]
    if provider not in with_keys:
        raise UsageError(f"{provider!r} is not a provider that takes a key: choose from {', '.join(with_keys)}")
    return registry.provider_named(provider).key_names


def _read_key() -> str:
    if sys.stdin.isatty():
        typed: str = click.prompt("API key", hide_input=True, err=True)
    else:
        typed = sys.stdin.read()
    key = typed.strip("\ufeff \t\r\n")
    if not key.isascii() or len(key.split()) != 1:
        raise UsageError("that is not an API key: it should be one word of plain ASCII")
    return key


def missing_key_here(client: Client) -> str:
    """Return what the user must do to give a key to the model that a run here would use, or "" if nothing."""
    environ = environment(client.home)
    try:
        values, _ = settings_here(client.home, client.log)
    except UsageError:  # faulty settings are reported by whatever needs them
        return registry.missing_key(DEFAULT_CONFIG.model, {}, environ)
    return registry.missing_key(values["model"], values["endpoints"], environ)


@click.command()
def trust() -> None:
    """Trust this project's settings and MCP servers. Until edited, they may run commands and widen limits and rights."""
    client = connect()
    project = Project.at(Path.cwd(), client.log)
    files = [path for path in (project.config, project.mcp) if path.exists()]
    if not files:
        raise UsageError(f"there is nothing to trust: neither {project.config} nor {project.mcp} exists")
    for path in files:
        content = read_text(path)
        lines = _describe(project, path, content)
        housekeeping.trust(client, project, content)
        say("\n  ".join([f"trusted {path}, until it changes:", *lines]))


def _describe(project: Project, path: Path, content: str) -> list[str]:
    """Return a line for each setting or server in one of a project's files."""
    if path == project.config:
        values = from_toml(content, path, project.workspace)
        return [f"{key} = {value!r}" for key, value in values.items()]
    servers = mcp.servers(mcp.parse_file(content, path), note, expand=False)
    lines = []
    for name, server in servers.items():
        place = server.url or shlex.join([server.command, *server.args])
        lines.append(f"{name}: {place}")
    return lines


@click.command()
@click.argument("key", required=False)
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--unset", is_flag=True, help="Remove KEY from the home's settings.")
@json_option
def settings(key: str | None, values: tuple[str, ...], unset: bool, as_json: bool) -> None:
    """Show the settings that count here, or set one. It is stored in the home's config.toml."""
    client = connect()
    if not key:
        _show(client, list(SETTINGS), as_json)
        return
    name = known(key, key)
    if unset:
        _store(client.home, name, None)
    elif values:
        given = values[0] if len(values) == 1 else values
        parsed = parse({name: given}, Path.cwd(), str)
        _store(client.home, name, parsed[name])
    else:
        _show(client, [name], as_json)


def _show(client: Client, names: list[str], as_json: bool) -> None:
    own = home_settings(client.home)
    effective, held = settings_here(client.home, client.log)
    rows = []
    for name in names:
        source = _source(name, effective[name], own[name])
        if name in held:
            source += " (the project's waits for trust)"
        rows.append({"key": name, "value": effective[name], "source": source})
    if as_json:
        emit(*rows)
        return
    lines = [("SETTING", "VALUE", "FROM", "MEANING")]
    for row in rows:
        value = msgspec.json.encode(row["value"]).decode()
        lines.append((row["key"], value, row["source"], SETTINGS[row["key"]].help))
    table(lines)


def _source(name: str, value: Any, home_value: Any) -> str:
    if value != home_value:
        return "project"
    if value != SETTINGS[name].default:
        return "home"
    return "default"


def _store(home: Home, name: str, value: Any) -> None:
    """Set a key in the home's file, or with None remove it. Comments in the file stay."""
    import tomlkit

    content = ""
    try:
        if home.config.exists():
            content = read_text(home.config)
        document = tomlkit.parse(content)
    except ValueError as error:
        raise UsageError(f"{home.config} is not valid TOML: {error}") from None
    *parents, leaf = name.split(".")
    section = document
    for parent in parents:
        section = section.setdefault(parent, {})
    for spelling in list(section):
        if spelling.lower().replace("-", "_") == leaf:
            del section[spelling]
    if isinstance(value, tuple):
        section[leaf] = list(value)
    elif value is not None:
        section[leaf] = value
    home.create()
    write_private(home.config, tomlkit.dumps(document).encode())

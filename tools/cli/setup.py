"""Commands for keys, trust and settings."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click
import msgspec

from reprise.events.errors import UsageError
from reprise.events.home import Home, write_private
from reprise.events.settings import SETTINGS, from_toml, home_settings, known, parse, parsers
from reprise.events.settings.project import Project, settings_here
from reprise.events.text import read_text
from reprise.tools.cli.terminal import connect, emit, json_option, note, say, table
from reprise.tools.client import housekeeping, mcp
from reprise.tools.client.surroundings import stored_keys


@click.command()
@click.argument("provider", type=click.Choice(["anthropic", "openai"], case_sensitive=False), default="anthropic")
@click.option("--base-url", metavar="URL", help="Store an endpoint too.")
@click.option("--forget", is_flag=True, help="Remove what is stored for this provider.")
def login(provider: str, base_url: str | None, forget: bool) -> None:
    """Store an API key, typed or piped. A key in the environment still comes first."""
    home, prefix = connect().home, provider.upper()
    keys = {name: value for name, value in stored_keys(home).items() if not (forget and name.startswith(prefix))}
    if not forget:
        keys |= {f"{prefix}_BASE_URL": parsers.base_url("--base-url", base_url)} if base_url else {}
        typed = click.prompt("API key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
        if not (key := typed.strip("\ufeff \t\r\n")) or not key.isascii() or len(key.split()) > 1:
            raise UsageError("that is not an API key: it should be one word of plain ASCII")
        keys[f"{prefix}_API_KEY"] = key
    home.create()
    write_private(home.keys, msgspec.json.encode(keys))
    url = keys.get(f"{prefix}_BASE_URL")
    note(f"{'removed from' if forget else 'stored in'} {home.keys}" + f", for {url}" * bool(url))


@click.command()
def trust() -> None:
    """Trust this project's settings and MCP servers. Until edited, they may run commands and widen limits and rights."""
    client = connect()
    project = Project.at(Path.cwd(), client.log)
    if not (files := [path for path in (project.config, project.mcp) if path.exists()]):
        raise UsageError(f"there is nothing to trust: neither {project.config} nor {project.mcp} exists")
    for path in files:
        content = read_text(path)
        if path == project.config:
            lines = [f"{key} = {value!r}" for key, value in from_toml(content, path, project.workspace).items()]
        else:
            found = mcp.servers(mcp.parse_file(content, path), note, expand=False)
            lines = [f"{name}: {each.url or shlex.join([each.command, *each.args])}" for name, each in found.items()]
        housekeeping.trust(client, project, content)
        say("\n  ".join([f"trusted {path}, until it changes:", *lines]))


@click.command()
@click.argument("key", required=False)
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--unset", is_flag=True, help="Remove KEY from the home's settings.")
@json_option
def settings(key: str | None, values: tuple[str, ...], unset: bool, as_json: bool) -> None:
    """Show the settings that count here, or set one. It is stored in the home's config.toml."""
    client, name = connect(), key and known(key, key)
    if name and (values or unset):
        given = values[0] if len(values) == 1 else values
        return _store(client.home, name, None if unset else parse({name: given}, Path.cwd(), str)[name])
    own, (effective, held), rows = home_settings(client.home), settings_here(client.home, client.log), []
    for each in [name] if name else SETTINGS:
        value = effective[each]
        source = "project" if value != own[each] else "home" if value != SETTINGS[each].default else "default"
        source += " (the project's waits for trust)" * (each in held)
        rows.append({"key": each, "value": value, "source": source})
    if as_json:
        return emit(*rows)
    lines = [(r["key"], msgspec.json.encode(r["value"]).decode(), r["source"], SETTINGS[r["key"]].help) for r in rows]
    table([("SETTING", "VALUE", "FROM", "MEANING"), *lines])


def _store(home: Home, name: str, value: Any) -> None:
    """Set a key in the home's file, or with None remove it. Comments in the file stay."""
    import tomlkit

    try:
        document = section = tomlkit.parse(read_text(home.config) if home.config.exists() else "")
    except ValueError as error:
        raise UsageError(f"{home.config} is not valid TOML: {error}") from None
    *parents, leaf = name.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
    for key in [key for key in section if key.lower().replace("-", "_") == leaf]:
        del section[key]
    if value is not None:
        section[leaf] = list(value) if isinstance(value, tuple) else value
    home.create()
    write_private(home.config, tomlkit.dumps(document).encode())

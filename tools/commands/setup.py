"""Commands for the home, the daemon and the settings."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import write_private
from reprise.events.messages import Note
from reprise.events.session import BUSY
from reprise.events.text import read_text
from reprise.events.version import VERSION
from reprise.tools.commands import connect, emit, json_option, note, say, table

if TYPE_CHECKING:
    from reprise.tools.project import Project


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Say whether the daemon runs. This never starts it."""
    client = connect()
    card, last = client.card(), client.log.last_id()
    busy = len(client.log.sessions(f"status in {BUSY}")) if card else 0
    if as_json:
        return emit({"pid": card and card.pid, "last_event": last, "busy": busy, "home": str(client.home.folder)})
    daemon = (
        f"the daemon runs (pid {card.pid}, version {card.version}), {busy} agents busy" if card else "no daemon runs"
    )
    say(f"{daemon}; the last event is {last} in {client.home.log}")


@click.command()
def shutdown() -> None:
    """Stop the daemon and every kernel. Busy sessions are suspended until you resume them."""
    note("the daemon has stopped" if connect().shut_down() else "no daemon was running")


@click.command()
@click.option("--verify", is_flag=True, help="Also check every invariant over the whole log.")
def doctor(verify: bool) -> int:
    """Check the sandbox, the key, the settings and the log."""
    import trio

    from reprise.kernel_bridge.sandbox.host import available
    from reprise.tools import settings as config
    from reprise.tools.sessions import environment

    client = connect()
    environ = environment(client.home)
    backends = trio.run(available, environ)
    working = [name for name, fault in backends.items() if not fault]
    faults = "; ".join(f"{name}: {fault}" for name, fault in backends.items() if fault)
    rows = [("ok", "version", f"Reprise {VERSION} on Python {sys.version.split()[0]}, home {client.home.folder}")]
    if working:
        rows.append(("ok", "sandbox", working[0] + f" ({faults})" * bool(faults)))
    else:
        rows.append(("FAIL", "sandbox", f"{faults}. Install bubblewrap and allow user namespaces"))
    keyed = ", ".join(
        name for name in ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "OPENAI_API_KEY") if environ.get(name)
    )
    rows.append(
        ("ok", "key", keyed) if keyed else ("warn", "key", "none: set ANTHROPIC_API_KEY, or run `reprise login`")
    )

    def check_log() -> str:
        if (
            client.home.log.exists()
            and (verdict := client.log.db.execute("pragma quick_check(1)").fetchone()[0]) != "ok"
        ):
            raise RepriseError(f"{client.home.log} is damaged: {verdict}")
        return f"{client.log.last_id():,} events"

    def check_settings() -> str:
        config.home_settings(client.home)
        held = project.settings(client.home, client.log)[1] if (project := _project_here()) else {}
        return f"{', '.join(held)} wait for `reprise trust`" if held else "valid"

    for name, check in (("log", check_log), ("settings", check_settings)):
        try:
            rows.append(("ok", name, check()))
        except RepriseError as error:
            rows.append(("FAIL", name, str(error)))
    if verify and rows[-2][0] == "ok":
        from reprise.tools.invariants import INVARIANTS, violations

        found = violations(client.log)
        for name in INVARIANTS:
            rows += [("FAIL", name, text) for text in found.get(name, [])[:5]] or [("ok", name, "holds")]
    table(rows)
    return int(any(row[0] == "FAIL" for row in rows))


def _project_here() -> "Project | None":
    from reprise.tools.project import Project

    try:
        return Project.at(Path.cwd(), connect().log)
    except UsageError:  # the folder is too wide to be one
        return None


@click.command()
@click.argument("provider", type=click.Choice(["anthropic", "openai"], case_sensitive=False), default="anthropic")
@click.option("--base-url", metavar="URL", help="Store an endpoint too.")
@click.option("--forget", is_flag=True, help="Remove what is stored for this provider.")
def login(provider: str, base_url: str | None, forget: bool) -> None:
    """Store an API key, typed or piped. A key in the environment still comes first."""
    home, prefix = connect().home, provider.upper()
    keys = msgspec.json.decode(home.keys.read_bytes()) if home.keys.exists() else {}
    keys = {name: value for name, value in keys.items() if not name.startswith(prefix)}
    if not forget:
        typed = click.prompt("API key", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read()
        if not (key := typed.strip("\ufeff \t\r\n")) or not key.isascii() or len(key.split()) > 1:
            raise UsageError("that is not an API key: it should be one word of plain ASCII")
        keys |= {f"{prefix}_API_KEY": key} | ({f"{prefix}_BASE_URL": base_url} if base_url else {})
    home.create()
    write_private(home.keys, msgspec.json.encode(keys))
    note(f"{'removed from' if forget else 'stored in'} {home.keys}")


@click.command()
def trust() -> None:
    """Let this project's settings and MCP servers, as they are now, run commands, raise limits and widen the sandbox."""
    from reprise.tools import settings as config
    from reprise.tools.mcp import parse_file, servers
    from reprise.tools.project import Project

    client = connect()
    project = Project.at(Path.cwd(), client.log)
    if not (files := [path for path in (project.config, project.mcp) if path.exists()]):
        raise UsageError(f"there is nothing to trust: neither {project.config} nor {project.mcp} exists")
    for path in files:
        content = read_text(path)
        if path == project.config:
            lines = [f"{key} = {value!r}" for key, value in config.from_toml(content, path, project.workspace).items()]
        else:
            found = servers(parse_file(content, path), note, expand=False)
            lines = [
                f"{name}: {server.url or shlex.join([server.command, *server.args])}" for name, server in found.items()
            ]
        client.ask(Note(project.trust(content)))
        say("\n  ".join([f"trusted {path}, until it changes:", *lines]))


@click.command()
@click.argument("key", required=False)
@click.argument("values", nargs=-1, metavar="[VALUE]...")
@click.option("--unset", is_flag=True, help="Remove KEY from the home's settings.")
@json_option
def settings(key: str | None, values: tuple[str, ...], unset: bool, as_json: bool) -> None:
    """Show the settings that count here, or set one in the home's config.toml."""
    from reprise.tools import settings as config

    client = connect()
    home, name = client.home, key and config.known(key, key)
    if name and (values or unset):
        return config.store(home, name, None if unset else values[0] if len(values) == 1 else values)
    project, own = _project_here(), config.home_settings(home)
    effective, held = project.settings(home, client.log) if project else (own, {})
    rows: list[tuple[str, ...]] = [("SETTING", "VALUE", "FROM", "MEANING")]
    for setting in [config.SETTINGS[name]] if name else config.TABLE:
        value = effective[setting.name]
        source = "project" if value != own[setting.name] else "home" if value != setting.default else "default"
        source += " (the project's waits for trust)" * (setting.name in held)
        if as_json:
            emit({"key": setting.name, "value": value, "source": source})
        rows.append((setting.name, msgspec.json.encode(value).decode(), source, setting.help))
    if not as_json:
        table(rows)

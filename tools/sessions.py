"""Starting, steering and following sessions. Commands, the UI and the Python API all go through here."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from reprise.actors.prompt import SYSTEM, TOOL
from reprise.events import mcp
from reprise.events.autonomy import GoalSet, Timer, TimerRequested, TimerSet
from reprise.events.base import Event
from reprise.events.config import Config, Context, Refining, Schema
from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Home
from reprise.events.index import Row
from reprise.events.kernel import UserCellRequested
from reprise.events.lineage import lineage
from reprise.events.log import Log
from reprise.events.mcp import Server
from reprise.events.messages import Live, Note, Tell, WantLive, Watch
from reprise.events.model import Usage
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    ConfigChanged,
    ContextReplaced,
    ContinueRequested,
    MessageReceived,
    SessionCreated,
    SessionRenamed,
    SessionSetAside,
    StopRequested,
    TurnEnded,
)
from reprise.events.store import Store
from reprise.events.text import encodable, read_text
from reprise.events.values import Rights
from reprise.events.version import VERSION
from reprise.tools.client import Client, DaemonGone
from reprise.tools.project import Project
from reprise.tools.settings import Values, configure, connected

if TYPE_CHECKING:
    from reprise.projections.autonomy import Goal

MAX_PROMPT_CHARS = 2_000_000
EXIT_CODES = {"done": 0, "failed": 1, "stopped": 1, "blocked": 1, "limit": 3}


@dataclass
class Order:
    """What a user asks of a new session, or of one that is resumed."""

    prompt: str | None = None
    name: str | None = None
    flags: Values = field(default_factory=dict)
    schema: Schema | None = None
    context: Callable[[Store], Context | None] = lambda store: None
    goal: bool = False  # the prompt is a lasting objective
    timers: tuple[Timer, ...] = ()
    mcp: dict[str, dict[str, Any]] = field(default_factory=dict)  # more servers, as in `.mcp.json`
    environment: bool = False  # an eval attaches one, for the kernel's `env` to call
    detached: bool = False
    hidden: tuple[str, ...] = ()  # real paths to keep from cells
    harness: Path | None = None  # an exported H to use, frozen
    warn: Callable[[str], None] = lambda warning: None


def environment(home: Home) -> dict[str, str]:
    """This command's environment, over the keys from `reprise login`."""
    keys = msgspec.json.decode(home.keys.read_bytes(), type=dict[str, str]) if home.keys.exists() else {}
    return keys | {encodable(k): encodable(v) for k, v in os.environ.items() if v or k not in keys}


def tell(
    client: Client, session: str, *events: Event, adopt: bool = False, servers: dict[str, Server] | None = None
) -> None:
    if servers is None and (row := client.log.session(session)) and row.workspace:
        servers = mcp_servers(client, Project(row.project, Path(row.workspace)), Order())
    environ = environment(client.home) | ({mcp.VARIABLE: msgspec.json.encode(servers).decode()} if servers else {})
    client.ask(Tell(session, list(events), environ, adopt))


def mcp_servers(client: Client, project: Project, order: Order) -> dict[str, Server]:
    if not (order.mcp or project.mcp.exists()):
        return {}
    from reprise.tools.mcp import parse_file, servers

    content = read_text(project.mcp) if project.mcp.exists() else ""
    if content and not project.trusts(content, client.log):
        order.warn(f"ignoring {project.mcp} until you run `reprise trust`")
        content = ""
    own = servers(parse_file(content, project.mcp), order.warn, expand=True) if content else {}
    return own | servers(order.mcp, order.warn, expand=False)


def _callable(servers: Iterable[str], environment: bool) -> tuple[str, ...]:
    return (*servers, mcp.ENVIRONMENT) if environment else tuple(servers)


def prompt(text: str, follow_up: bool = False) -> MessageReceived:
    if not text.strip():
        raise UsageError("the prompt is empty")
    if len(text) > MAX_PROMPT_CHARS:
        raise UsageError(f"the prompt has over {MAX_PROMPT_CHARS:,} characters: pass the bulk of it with --context")
    return MessageReceived("user", encodable(text), follow_up=follow_up, key=os.urandom(8).hex())


def timer_request(timer: Timer) -> TimerRequested:
    return TimerRequested(timer, os.urandom(8).hex())


def _asked(order: Order) -> list[Event]:
    if order.goal and order.prompt is None:
        raise UsageError("--goal needs a prompt")
    said = [] if order.prompt is None else [prompt(order.prompt)]
    return [*(GoalSet(message.text) for message in said if order.goal), *map(timer_request, order.timers), *said]


def timers_of(log: Log, session: str) -> dict[int, Timer]:
    from reprise.projections.autonomy import Timers
    from reprise.projections.session import fold_part

    if not log.last(session, TimerSet, BranchStarted):
        return {}
    return fold_part(Timers(), lambda types: lineage(log, session, types=types)).all


def goal_of(log: Log, session: str) -> "Goal":
    from reprise.projections.autonomy import Goal
    from reprise.projections.session import fold_part

    return fold_part(Goal(), lambda types: lineage(log, session, types=types))


def check_name(log: Log, name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name in ("parent", "user"):
        raise UsageError(f"{name!r} cannot be a name: use up to 64 letters, digits, dots and dashes")
    if log.sessions("name = ? and parent is null", name):
        raise UsageError(f"there is already a session named {name!r}: choose another name, or use --resume {name}")
    return name


def _name_for(log: Log, text: str, id: str) -> str:
    stem = "-".join(re.findall(r"[^\W_]+", text[:200].lower())[:3])[:24].rstrip("-") or "session"
    return f"{stem}-{id[:4]}" if not log.sessions("name = ?", f"{stem}-{id[:4]}") else f"{stem}-{id}"


def _install(home: Home, config: Config, order: Order) -> None:
    """Here and not in the daemon, so that it can take its time and Ctrl-C ends it."""
    if config.rights.packages:
        from reprise.kernel_bridge.packages import install

        install(home, config.rights.packages, environment(home), order.warn)


def start(client: Client, folder: Path, order: Order) -> str:
    id, first = os.urandom(6).hex(), _asked(order)
    log = client.log
    project = Project.at(folder, log)
    name = check_name(log, order.name) if order.name else _name_for(log, order.prompt or "", id)
    values, held = project.settings(client.home, log)
    if held := {name: value for name, value in held.items() if name not in order.flags}:
        order.warn(f"ignoring {', '.join(held)} in {project.config} until you run `reprise trust`")
    if "model" in order.flags:
        values.pop("model")
    config = Config(
        "", Rights(str(project.workspace)), str(folder.resolve()), schema=order.schema, detached=order.detached
    )
    config = connected(configure(configure(config, values), order.flags), environment(client.home))
    servers = mcp_servers(client, project, order)
    config = replace(
        config, rights=replace(config.rights, hidden=order.hidden, mcp=_callable(servers, order.environment))
    )
    if unset := [name for name in config.rights.env if name not in os.environ]:
        order.warn(f"{', '.join(unset)}: not set here, so cells will not have it either")
    client.home.create()
    if frozen := order.harness or os.environ.get("REPRISE_HARNESS"):
        from reprise.events.harness_folder import read_folder

        config = replace(
            config, frozen_harness=client.home.store(id).put([msgspec.json.encode(read_folder(Path(frozen)))])
        )
    _install(client.home, config, order)
    context = order.context(client.home.store(id))
    created = SessionCreated(name, project.id, id, config, SYSTEM, TOOL, VERSION, context=context)
    tell(client, id, created, *first, adopt=True, servers=servers)
    return id


def config_of(log: Log, session: str) -> Config:
    record = log.last(session, SessionCreated, ConfigChanged)
    assert record and isinstance(record.event, SessionCreated | ConfigChanged)
    return record.event.config


def with_present_gate(client: Client, config: Config) -> Config:
    """What guards the project's H, and where its models are, is as set today, not as on the day the session began."""
    values, _ = Project.at(Path(config.rights.workspace), client.log).settings(client.home, client.log)
    present = {k: v for k, v in values.items() if k.startswith(("refine.", "endpoints"))}
    return connected(configure(replace(config, refine=Refining(), endpoints={}), present), environment(client.home))


def resume(client: Client, row: Row, order: Order) -> None:
    if row.parent and (order.flags or order.schema):
        raise UsageError(f"{row.name} is a sub-agent, so its limits and rights come from its root: resume {row.tree}")
    old = config_of(client.log, row.id)
    new = replace(configure(old, order.flags), detached=order.detached, schema=order.schema or old.schema)
    if not Path(new.cwd).is_dir():
        raise UsageError(f"the session's folder {new.cwd} is gone")
    servers = mcp_servers(client, Project(row.project, Path(row.workspace)), order)
    names = _callable(servers, mcp.ENVIRONMENT in old.rights.mcp)
    new = replace(with_present_gate(client, new), rights=replace(new.rights, mcp=names))
    _install(client.home, new, order)
    events: list[Event] = [ConfigChanged(new)] if new != old and not row.parent else []
    if context := order.context(client.home.store(row.tree)):
        events.append(ContextReplaced(context))
    events += _asked(order)
    halted = not row.busy and row.status != "suspended" and outcome(client.log, row.id).status != "done"
    if order.prompt is None and (halted or (row.status == "idle" and client.log.last(row.id, BranchStarted))):
        events.append(ContinueRequested())
    tell(client, row.id, *events, adopt=True, servers=servers)


def latest(log: Log, folder: Path) -> Row:
    workspace = Project.at(folder, log).workspace
    if rows := log.sessions("workspace = ? and parent is null", str(workspace)):
        return max(rows, key=lambda row: row.updated)
    raise UsageError(f"there is no earlier session in {workspace} to continue")


def live(client: Client, session: str) -> Live:
    return msgspec.convert(client.ask(WantLive(session), start=False), Live)


def run_cell(client: Client, session: str, code: str) -> None:
    """The user's own Python, in the agent's kernel, at its next pause. The model is told of it."""
    tell(client, session, UserCellRequested(encodable(code), os.urandom(8).hex()))


def stop(client: Client, session: str) -> None:
    tell(client, session, StopRequested("the user stopped it"))


def halt(client: Client, row: Row) -> None:
    """Stop it, and wait until it has stopped."""
    stop(client, row.id)
    for _ in follow(client, row.tree, client.log.last_id(), timeout_s=60):
        if row.parent and (now := client.log.session(row.id)) and not now.busy:
            return


def rename(client: Client, row: Row, name: str) -> None:
    client.ask(Note(SessionRenamed(check_name(client.log, name)), row.id))


def follow(
    client: Client, tree: str, after: int, read: bool = True, timeout_s: float | None = None
) -> Iterator[Record]:
    """The tree's events as they are committed, until it is quiet. They come from the log, so none can be missed."""
    log, deadline, revived = client.log, time.monotonic() + (timeout_s or float("inf")), False
    while True:
        quiet, last = log.quiet(tree), log.last_id()
        if read:
            yield from list(log.tree(tree, after, last))
        after = last
        if quiet:
            return
        if time.monotonic() > deadline:
            raise RepriseError(f"the session is still at work after {timeout_s:g} s")
        try:
            client.ask(Watch(after), start=False)
        except DaemonGone:
            if revived and not log.quiet(tree):
                raise RepriseError(f"the daemon has stopped: {client.last_words()}") from None
            if not log.quiet(tree):  # its keeper is gone too, so bring both back
                revived = True
                tell(client, tree)


def outcome(log: Log, session: str) -> TurnEnded:
    row, record = log.session(session), log.last(session, TurnEnded, SessionSetAside, BranchStarted)
    if row and row.status == "suspended":
        return TurnEnded("stopped", "the daemon was shut down")
    if record and isinstance(record.event, SessionSetAside):
        return TurnEnded("failed", record.event.reason)
    return record.event if record and isinstance(record.event, TurnEnded) else TurnEnded("done", "")


def report_spend(rows: Iterable[Row]) -> None:
    """Inside a `refine.check`, what a run used is charged to the tree whose change is being measured."""
    if path := os.environ.get("REPRISE_SPEND"):
        with open(path, "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines([Usage(input=row.tokens, cost=row.cost) for row in rows]))

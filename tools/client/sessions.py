"""Starting, steering and following sessions. Commands, the UI and the Python API all go through here."""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from reprise.actors.prompt import SYSTEM, TOOL
from reprise.events.autonomy import GoalSet, Timer, TimerRequested, TimerSet
from reprise.events.base import Event
from reprise.events.config import Config, Context, Refining, Schema
from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Home
from reprise.events.kernel import UserCellRequested
from reprise.events.mcp import ENVIRONMENT, VARIABLE, Server
from reprise.events.messages.control import Note, Tell, WantLive
from reprise.events.messages.journal import Watch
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
from reprise.events.settings import Values, configure, connected, layered
from reprise.events.settings.project import Project
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.events.storage.store import Store
from reprise.events.text import encodable
from reprise.events.values import Rights
from reprise.events.version import RULES, VERSION
from reprise.events.views import Live, SessionRow
from reprise.tools.client import mcp
from reprise.tools.client.connection import Client, DaemonGone

if TYPE_CHECKING:
    from reprise.projections.goals import Goal

MAX_PROMPT_CHARS = 2_000_000


@dataclass
class SessionRequest:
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
    detached: bool | None = None  # it waits out a long rate limit; None leaves a resumed session as it is
    steers: bool = False  # work that is under way keeps its keys, endpoints and MCP servers
    hidden: tuple[str, ...] = ()  # real paths to keep from cells
    harness: Path | None = None  # an exported H to use, frozen
    warn: Callable[[str], None] = lambda warning: None


def stored_keys(home: Home) -> dict[str, str]:
    try:
        return msgspec.json.decode(home.keys.read_bytes(), type=dict[str, str]) if home.keys.exists() else {}
    except msgspec.DecodeError as error:
        raise UsageError(f"{home.keys} is damaged ({error}): delete it, and run `reprise login`") from None


def environment(home: Home) -> dict[str, str]:
    """This command's environment, over the keys from `reprise login`."""
    keys = stored_keys(home)
    return keys | {encodable(k): encodable(v) for k, v in os.environ.items() if v or k not in keys}


def tell(
    client: Client, session: str, *inputs: Event, adopt: bool = False, servers: dict[str, Server] | None = None
) -> None:
    if servers is None and (row := client.log.session(session)) and row.workspace:
        servers = _servers(client, Project(row.project, Path(row.workspace)), SessionRequest())
    environ = environment(client.home) | ({VARIABLE: msgspec.json.encode(servers).decode()} if servers else {})
    client.ask(Tell(session, list(inputs), environ, adopt))


def _servers(client: Client, project: Project, order: SessionRequest) -> dict[str, Server]:
    return mcp.trusted_servers(project, client.log, order.warn) | mcp.servers(order.mcp, order.warn, expand=False)


def prompt(text: str, follow_up: bool = False) -> MessageReceived:
    if not text.strip():
        raise UsageError("the prompt is empty")
    if len(text) > MAX_PROMPT_CHARS:
        raise UsageError(f"the prompt has over {MAX_PROMPT_CHARS:,} characters: pass the bulk of it with --context")
    return MessageReceived("user", encodable(text), follow_up=follow_up, key=os.urandom(8).hex())


def timer_request(timer: Timer) -> TimerRequested:
    return TimerRequested(timer, os.urandom(8).hex())


def _asked(order: SessionRequest) -> list[Event]:
    if order.goal and order.prompt is None:
        raise UsageError("--goal needs a prompt")
    said = [] if order.prompt is None else [prompt(order.prompt)]
    return [*(GoalSet(message.text) for message in said if order.goal), *map(timer_request, order.timers), *said]


def timers_of(log: Log, session: str) -> dict[int, Timer]:
    from reprise.projections.session import fold_part
    from reprise.projections.timers import Timers

    if not log.last(session, TimerSet, BranchStarted):
        return {}
    return fold_part(Timers(), lambda types: lineage(log, session, types=types)).all


def goal_of(log: Log, session: str) -> "Goal":
    from reprise.projections.goals import Goal
    from reprise.projections.session import fold_part

    return fold_part(Goal(), lambda types: lineage(log, session, types=types))


def check_name(log: Log, name: str) -> str:
    if not re.fullmatch(r"\w[\w.-]{0,63}", name) or name in ("parent", "user"):
        raise UsageError(f"{name!r} cannot be a name: use up to 64 letters, digits, dots and dashes")
    log.check_unused(name)
    return name


def _name_for(log: Log, text: str, id: str) -> str:
    stem = "-".join(re.findall(r"[^\W_]+", text[:200].lower())[:3])[:24].rstrip("-") or "session"
    return f"{stem}-{id[:4]}" if not log.sessions(name=f"{stem}-{id[:4]}") else f"{stem}-{id}"


def _equipped(home: Home, config: Config, order: SessionRequest, servers: Iterable[str]) -> Config:
    """Packages are installed here and not in the daemon, so that it can take its time and Ctrl-C ends it."""
    if unset := [name for name in config.rights.env if name not in os.environ]:
        order.warn(f"{', '.join(unset)}: not set here, so cells will not have it either")
    if config.rights.packages:
        from reprise.kernel_bridge.packages import install

        install(home, config.rights.packages, environment(home), order.warn)
    attached = [ENVIRONMENT] * (order.environment or ENVIRONMENT in config.rights.mcp)
    return replace(config, rights=replace(config.rights, mcp=tuple(dict.fromkeys([*servers, *attached]))))


def start(client: Client, folder: Path, order: SessionRequest) -> str:
    id, first, home, log = os.urandom(6).hex(), _asked(order), client.home, client.log
    project = Project.at(folder, log)
    name = check_name(log, order.name) if order.name else _name_for(log, order.prompt or "", id)
    values, held = project.settings(home, log)
    if ignored := [key for key in held if key not in order.flags]:
        order.warn(f"ignoring {', '.join(ignored)} in {project.config} until you run `reprise trust`")
    rights, servers = Rights(str(project.workspace), hidden=order.hidden), _servers(client, project, order)
    config = Config("", rights, str(folder.resolve()), schema=order.schema, detached=bool(order.detached))
    config = connected(configure(config, layered(values, order.flags)), environment(home))
    home.create()
    config, store = _equipped(home, config, order, servers), home.store(id)
    if frozen := order.harness or os.environ.get("REPRISE_HARNESS"):
        from reprise.events.text.harness_folder import read_folder

        config = replace(config, frozen_harness=store.put([msgspec.json.encode(read_folder(Path(frozen)))]))
    created = SessionCreated(
        name, project.id, id, config, SYSTEM, TOOL, VERSION, context=order.context(store), rules=RULES
    )
    tell(client, id, created, *first, adopt=True, servers=servers)
    return id


def with_present_gate(client: Client, config: Config) -> Config:
    """What guards the project's H, and where its models are, is as set today, not as on the day the session began."""
    values, _ = Project.at(Path(config.rights.workspace), client.log).settings(client.home, client.log)
    present = {k: v for k, v in values.items() if k.startswith(("refine.", "endpoints"))}
    return connected(configure(replace(config, refine=Refining(), endpoints={}), present), environment(client.home))


def resume(client: Client, row: SessionRow, order: SessionRequest, go_on: bool = True) -> None:
    """With no prompt, a halted turn goes on, or a finished one with new rights or gates, only if `go_on`."""
    if row.parent and (order.flags or order.schema):
        raise UsageError(f"{row.name} is a sub-agent, so its limits and rights come from its root: resume {row.tree}")
    asked, old = _asked(order), client.log.config(row.id)
    if not Path(old.cwd).is_dir():
        raise UsageError(f"the session's folder {old.cwd} is gone")
    detached = old.detached if order.detached is None else order.detached
    kept = replace(old, gates=()) if "gate" in order.flags else old  # or a wrong gate could never be taken off
    new = replace(configure(kept, order.flags), detached=detached, schema=order.schema or old.schema)
    servers = _servers(client, Project(row.project, Path(row.workspace)), order)
    adopt = not order.steers or client.log.quiet(row.tree)
    new = with_present_gate(client, new) if adopt else new
    new = _equipped(client.home, new, order, servers if adopt else old.rights.mcp)
    changes: list[Event] = [ConfigChanged(new)] if new != old and not row.parent else []
    if context := order.context(client.home.store(row.tree)):
        changes.append(ContextReplaced(context))
    halted = not row.busy and row.status != "suspended" and outcome(client.log, row.id).status != "done"
    branched = row.status == "idle" and client.log.last(row.id, BranchStarted)
    task = attrgetter("rights", "gates", "schema")
    retasked = (order.flags or order.schema) and task(new) != task(old)
    if go_on and order.prompt is None and (halted or branched or (retasked and not row.busy)):
        asked.append(ContinueRequested())
    tell(client, row.id, *changes, *asked, adopt=adopt, servers=servers)


def begin(client: Client, folder: Path, session: str | None, order: SessionRequest, go_on: bool = True) -> SessionRow:
    """Resume that session, or with none start one in `folder`."""
    if session is None:
        id = start(client, folder, order)
        return client.log.find(id)
    if order.name:
        raise UsageError("a name is for a new session, and this one is resumed: `reprise rename` changes its name")
    resume(client, row := client.log.find(session), order, go_on)
    return row


def wake(client: Client, row: SessionRow) -> None:
    """Before a wait: what a shutdown left unfinished goes on."""
    if row.status in ("suspended", "scheduled") or not client.log.quiet(row.tree):
        tell(client, row.id)


def latest(log: Log, folder: Path) -> SessionRow:
    workspace = Project.at(folder, log).workspace
    if rows := log.sessions(workspace=str(workspace), roots=True):
        return max(rows, key=lambda row: row.updated)
    raise UsageError(f"there is no earlier session in {workspace} to continue")


def live(client: Client, session: str) -> Live:
    return msgspec.convert(client.ask(WantLive(session), start=False), Live)


def run_cell(client: Client, session: str, code: str) -> None:
    """The user's own Python, in the agent's kernel, at its next pause. The model is told of it."""
    tell(client, session, UserCellRequested(encodable(code), os.urandom(8).hex()))


def stop(client: Client, session: str) -> None:
    tell(client, session, StopRequested("the user stopped it"))


def halt(client: Client, row: SessionRow) -> None:
    """Stop it, and wait until it has stopped."""
    stop(client, row.id)
    for _ in follow(client, row.tree, client.log.last_id(), timeout_s=60):
        if row.parent and (now := client.log.session(row.id)) and not now.busy:
            return


@contextlib.contextmanager
def halted_on_error(client: Client, row: SessionRow) -> Iterator[None]:
    """Work does not outlive a caller that has given up on it."""
    try:
        yield
    except BaseException:
        if client.held():
            halt(client, row)
        raise


def rename(client: Client, row: SessionRow, name: str) -> None:
    client.ask(Note(SessionRenamed(check_name(client.log, name)), row.id))


def follow(
    client: Client, tree: str, after: int, read: bool = True, timeout_s: float | None = None
) -> Iterator[Record]:
    """The tree's events as they are committed, until it is quiet. They come from the log, so none can be missed."""
    return itertools.chain.from_iterable(batches(client, tree, after, read, timeout_s))


def batches(
    client: Client, tree: str, after: int, read: bool = True, timeout_s: float | None = None
) -> Iterator[list[Record]]:
    log, deadline, revived = client.log, time.monotonic() + (timeout_s or float("inf")), False
    while True:
        quiet, last = log.quiet(tree), log.last_id()
        if read:
            yield list(log.tree(tree, after, last))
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
            if not log.quiet(tree):  # its watchdog is gone too, so bring both back
                revived = True
                tell(client, tree)


def outcome(log: Log, session: str) -> TurnEnded:
    row, record = log.session(session), log.last(session, TurnEnded, SessionSetAside, BranchStarted)
    if row and row.status == "suspended":
        return TurnEnded("stopped", "the daemon was shut down")
    if record and isinstance(record.event, SessionSetAside):
        return TurnEnded("failed", record.event.reason)
    return record.event if record and isinstance(record.event, TurnEnded) else TurnEnded("done", "")


def report_spend(rows: Iterable[SessionRow]) -> None:
    """Inside a `refine.check`, what a run used is charged to the tree whose change is being measured."""
    if path := os.environ.get("REPRISE_SPEND"):
        with open(path, "ab") as file:
            file.write(msgspec.json.Encoder().encode_lines([Usage(input=row.tokens, cost=row.cost) for row in rows]))

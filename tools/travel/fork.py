"""A new live tree, in a new folder, from any event of another."""

import contextlib
import os
import shutil
from pathlib import Path

from msgspec.structs import replace

from reprise.actors.travel.moments import Moment
from reprise.events.base import Event
from reprise.events.config import Config
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import STREAM, Amendment, HarnessForked, HarnessProposed
from reprise.events.kernel import FilesSaved, VariablesSaved
from reprise.events.messages.control import Branch, Settle
from reprise.events.session import BranchStarted, Origin
from reprise.events.settings import Values, configure, connected, home_settings
from reprise.events.settings.project import Project
from reprise.events.storage.lineage import lineage
from reprise.events.storage.references import TYPES, StoreReferences
from reprise.events.values import Rights
from reprise.events.version import VERSION
from reprise.events.views import SessionRow
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.kernel_bridge.files.forks import prepare_fork_workspace
from reprise.kernel_bridge.sandbox.policy import within
from reprise.projections import briefing
from reprise.projections.files import path_of
from reprise.projections.harness import Harness, Viewpoint
from reprise.projections.session import Session, moved
from reprise.tools.client import sessions
from reprise.tools.client.connection import Client


def fork(
    client: Client, row: SessionRow, event: int | None, into: Path, name: str | None, flags: Values
) -> tuple[SessionRow, list[str]]:
    """The new root, and what the user should know about it."""
    into, tree = into.resolve(), os.urandom(6).hex()
    name = sessions.check_name(client.log, name) if name else f"{row.name[:50]}-fork-{tree[:4]}"
    if into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise UsageError(f"{into} is not an empty folder: a fork needs a new one")
    if row.workspace and into.is_relative_to(row.workspace):
        raise UsageError(f"{into} is inside the workspace, which a fork must not change: choose a folder outside it")
    asked = Moment.of(client.log, event, row)
    if not asked.files().checkpoint and not row.imported:
        client.ask(Settle(row.tree))
    family = list(asked.family())
    moment, root = family[0]
    notes, existed, files = [], into.exists(), moment.files()
    if moment.at < asked.at:
        notes.append(f"event {asked.event} is in the middle of a cell, so the fork starts from event {moment.event}")
    try:
        config = configure(_furnish(client, moment, root, into, notes), flags)
        config = connected(config, sessions.environment(client.home))
        project = Project.at(into, client.log).id if row.imported else row.project
        amendments, news = _harness(moment, family, tree, project)
        plans = _plan(family, tree, name, project, config, news)
        plans[tree].append(FilesSaved(files.checkpoint, 0, head=files.head, refs=files.refs, private=files.private))
        _share_store(client, family, tree)
        client.ask(Branch(tree, plans, amendments))
    except RepriseError:
        shutil.rmtree(into, ignore_errors=True)
        if existed:
            into.mkdir()
        raise
    return client.log.find(tree), notes + moment.caveats(root)


def _furnish(client: Client, moment: Moment, state: Session, into: Path, notes: list[str]) -> Config:
    files, checkpoints, old = moment.files(), Checkpoints(client.home.checkpoints), state.config.rights.workspace
    checkpoints.require(files.checkpoint, cause=files.error)
    checkpoints.checkout(files.checkpoint, into, set(map(path_of, files.private)))
    cwd = moved(state.config.cwd, old, str(into))
    if not Path(cwd).resolve().is_relative_to(into):
        cwd = str(into)
    Path(cwd).mkdir(parents=True, exist_ok=True)
    if moment.log.imported:
        # A bundle's rights, commands and scripts are a stranger's. Only this machine's settings count.
        notes.append("an imported session has no git history here, and takes this machine's settings")
        return configure(Config("", Rights(str(into)), cwd, schema=state.config.schema), home_settings(client.home))
    lent = prepare_fork_workspace(Path(old), into, files.head, files.refs, [client.home.folder])
    notes += [*lent.notes, *(f"{path} is shared with the origin, read-only" for path in lent.borrowed)]
    if lent.python_path:
        notes.append(f"a shared folder has an editable install of {old}, so PYTHONPATH puts the fork's code first")
    present = sessions.with_present_gate(client, client.log.config(moment.row.id))
    rights = replace(
        had := present.rights,
        workspace=str(into),
        allow_write=tuple(path for path in had.allow_write if not (within(old, path) or within(path, old))),
        allow_read=(*had.allow_read, *map(str, lent.borrowed)),
        python_path=tuple(map(str, lent.python_path)) or tuple(moved(p, old, str(into)) for p in had.python_path),
    )
    return replace(present, rights=rights, cwd=cwd, limits=client.log.config(moment.row.tree).limits)


def _harness(
    moment: Moment, family: list[tuple[Moment, Session]], tree: str, project: str
) -> tuple[list[Amendment], dict[str, str]]:
    """The fork's H, and what each session has not heard of it. A change that was never accepted is reviewed anew."""
    harness, who = Harness(moment.log.stream(STREAM)), Viewpoint(moment.row.project, moment.row.tree)
    told = {state.id: harness.view(who, state.briefing.upto) for _, state in family}
    own, proposals = harness.by_tree.get(who.tree, []), list[Amendment]()
    for change in own:
        pending_then = change.id <= moment.at and not 0 < change.settled <= moment.at
        if pending_then and change.status in ("proposed", "withdrawn"):
            edits = tuple(edit for version, edit in change.edits if version <= moment.at)
            proposals.append(HarnessProposed(project, tree, tree, "cell", change.summary, edits))
    harness.by_tree[who.tree] = [change for change in own if change.status != "rejected"]
    news = {id: briefing.news(view, harness.view(who, moment.at), set()) for id, view in told.items()}
    harness.by_tree[who.tree] = [change for change in own if change.status == "accepted"]
    entries = tuple(entry.as_edit() for entry in harness.view(who, moment.at).values())
    return [HarnessForked(tree, entries), *proposals], news


def _plan(
    family: list[tuple[Moment, Session]], tree: str, name: str, project: str, config: Config, news: dict[str, str]
) -> dict[str, list[Event]]:
    (first, root), workspace = family[0], config.rights.workspace
    ids = {id: os.urandom(6).hex() for _, state in family for id in state.family.names} | {root.id: tree}
    old, plans = root.config.rights.workspace, dict[str, list[Event]]()
    notice = f"The user forked this session from event {first.at}. The workspace is now {workspace}: use it in place of {old}."
    for moment, state in family:
        own = config
        if state is not root:
            same = state.config.model == root.config.model or bool(state.config.script)
            own = replace(
                config,
                model=config.model if same else state.config.model,
                rights=replace(config.rights, read_only=config.rights.read_only or state.config.rights.read_only),
                cwd=moved(state.config.cwd, old, workspace),
                limits=state.config.limits,
                schema=state.config.schema,
            )
        created = replace(
            state.setup,
            name=name if state is root else state.setup.name,
            project=project,
            tree=tree,
            config=own,
            version=VERSION,
            parent=None if state is root else ids[state.setup.parent or ""],
            depth=state.setup.depth - root.setup.depth,
            origin=Origin(state.id, moment.at, moment.log.imported),
        )
        saves = tuple(
            replace(s, cwd=moved(s.cwd, old, workspace), path=tuple(moved(p, old, workspace) for p in s.path))
            for s in moment.late_saves(state)
        )
        children = {id: ids[id] for id in (state.id, *state.family.names)}
        plans[ids[state.id]] = [created, BranchStarted(f"{notice}\n{news[state.id]}".strip(), own, saves, children)]
    return plans


def _share_store(client: Client, family: list[tuple[Moment, Session]], tree: str) -> None:
    source, target, held = client.home.store(family[0][0].row.tree), client.home.store(tree), StoreReferences()
    types = [kind for kind in TYPES if kind is not VariablesSaved]  # of the variables, only the last are needed
    for moment, state in family:
        for record in lineage(moment.log, state.id, upto=moment.at, types=types):
            held.add(record)
        held.needed.update(variable.digest for variable in moment.variables(state)[0].values())
    target.folder.mkdir(parents=True)
    for digest in held.needed:
        with contextlib.suppress(FileNotFoundError):  # dropped for the size cap; the restore names what is missing
            os.link(source.path(digest), target.path(digest))

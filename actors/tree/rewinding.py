"""The commands that act on a whole tree that has stopped: rewinding it, settling it and removing it."""

from pathlib import Path

from reprise.actors import addresses, janitor
from reprise.actors.deciders.tree import commands as rules
from reprise.actors.runtime import Runtime
from reprise.actors.travel.rewind import RewindPlan, plan_rewind
from reprise.actors.tree import staging
from reprise.actors.tree.request import Request, evicted, find, halt
from reprise.events import commands
from reprise.events.errors import RepriseError, UsageError
from reprise.events.kernel import FilesSaved
from reprise.events.messages.files import SaveFiles
from reprise.events.messages.refiner import CommitBranch, TakeBack
from reprise.events.receipts import PlacementPromised, StagingOpened
from reprise.events.session import SessionRemoved
from reprise.events.views import RewindPreview, RewindResult, SessionRow
from reprise.kernel_bridge.files.drafts import Drafts
from reprise.projections.files import path_key, path_of

STOPPED_IN_VAIN = "The session was not rewound, but it was stopped, with its jobs and schedules: resume it to go on"


async def on_preview_rewind(request: Request, command: commands.PreviewRewind) -> RewindPreview:
    plan = await _preview(request.runtime, _root(request.runtime, command.session), command.to)
    return plan.preview


async def on_rewind_tree(request: Request, command: commands.RewindTree) -> RewindResult:
    runtime = request.runtime
    root = _root(runtime, command.session)
    plan = await _preview(runtime, root, command.to)
    plan.preview.check()  # before anything is stopped
    await halt(runtime, root)
    async with evicted(runtime, root.id):
        try:
            staged, written, result = await _commit_rewind(request, root, plan)
        except RepriseError as error:
            raise RepriseError(f"{error}\n{STOPPED_IN_VAIN}") from None
        try:
            await staged.finish(written)
        except RepriseError as error:
            raise staging.unfinished(root.name, error) from None
    return result


async def _commit_rewind(
    request: Request, root: SessionRow, plan: RewindPlan
) -> tuple[staging.Staging, Drafts | None, RewindResult]:
    """Stage the files of a tree that has stopped, and commit its rewind. The drafts are None if they are not written yet."""
    runtime = request.runtime
    await _checkpoint(runtime, root)
    undo = _last_event(runtime, root.id)
    if undo > plan.as_of:
        plan = await _plan(runtime, root, plan.preview.asked, checkpointed=True)
        plan.preview.check()
    if plan.changes:
        await _save_what_is_overwritten(runtime, root, plan, undo)

    prefix = staging.new_prefix()
    private = set(map(path_of, plan.private))
    drafts: Drafts = await runtime.blocking(Drafts, Path(root.workspace), prefix, plan.changes, private)
    opening = StagingOpened(root.id, root.workspace, prefix, tuple(map(path_key, drafts.folders())))
    # Until the promise names them, the janitor would take the files that the plan has merged for rubbish.
    async with staging.opened(runtime, opening) as staged, runtime.captures:
        written = None
        if not await runtime.blocking(drafts.fit_only_after_deletions, runtime.checkpoints):
            await runtime.blocking(drafts.write, runtime.checkpoints)
            written = drafts
        changes = {path_key(path): staging.as_logged(change) for path, change in plan.changes.items()}
        result = RewindResult(plan.preview, undo, staged.id)
        branch = CommitBranch(
            plan.sessions,
            [],
            PlacementPromised(staged.id, changes, plan.private),
            request.receipt(root.id, result),
            TakeBack(root.project, root.id, plan.preview.to, since=undo),
        )
        await request.delegate(addresses.REFINER, branch)
    return staged, written, result


async def _save_what_is_overwritten(runtime: Runtime, root: SessionRow, plan: RewindPlan, undo: int) -> None:
    """Undoing the rewind needs it, even if it is ignored by now."""
    if plan.uncaptured:
        also = tuple(map(path_key, plan.uncaptured))
        await runtime.post.ask(addresses.files(root.id), SaveFiles(undo, root.id, root.workspace, also=also))
    saves = [runtime.log.last(row.id, FilesSaved) for row in runtime.log.sessions(tree=root.id)]
    last = max(filter(None, saves), key=lambda record: record.id)
    if isinstance(last.event, FilesSaved) and last.event.error:
        raise RepriseError(f"nothing was rewound, because it could not have been undone: {last.event.error}")


def _root(runtime: Runtime, session: str) -> SessionRow:
    row = find(runtime, session)
    if row.imported:
        raise UsageError(f"{row.name} was imported, so it has no workspace here: use `reprise fork`")
    return find(runtime, row.tree)


async def _preview(runtime: Runtime, root: SessionRow, to: int) -> RewindPlan:
    """While a tree may be writing, only its files actor can tell its changes from others', so that is asked."""
    saved = await _checkpoint(runtime, root, if_working=True)
    return await _plan(runtime, root, to, checkpointed=saved)


async def _plan(runtime: Runtime, root: SessionRow, to: int, checkpointed: bool) -> RewindPlan:
    async with runtime.captures:  # planning stores files, which the janitor must not take for rubbish
        plan: RewindPlan = await runtime.blocking(plan_rewind, runtime.home, root, to, checkpointed)
    return plan


async def _checkpoint(runtime: Runtime, root: SessionRow, if_working: bool = False) -> bool:
    """Returns whether one was taken."""
    request = SaveFiles(runtime.log.last_id(), root.id, root.workspace, if_working)
    return await runtime.post.ask(addresses.files(root.id), request) is not None


def _last_event(runtime: Runtime, tree: str) -> int:
    last = [runtime.log.last(row.id) for row in runtime.log.sessions(tree=tree)]
    return max(record.id for record in last if record)


async def on_settle_tree(request: Request, command: commands.SettleTree) -> None:
    runtime = request.runtime
    root = _root(runtime, command.session)
    await halt(runtime, root)
    async with evicted(runtime, root.id):
        await _checkpoint(runtime, root)


async def on_recover_tree(request: Request, command: commands.RecoverTree) -> None:
    """The actor has done that before it takes any command."""


async def on_remove_tree(request: Request, command: commands.RemoveTree) -> None:
    runtime = request.runtime
    root = find(runtime, command.session)
    rules.check_root(root, f": remove its whole tree, {find(runtime, root.tree).name}")
    await halt(runtime, root)
    async with evicted(runtime, root.id):
        await staging.give_up(runtime, root.id)
        removals = [(row.id, SessionRemoved()) for row in runtime.log.sessions(tree=root.id)]
        async with runtime.naming:  # a fork of it is either in the log by now, or will be refused
            await request.commit(removals, request.receipt())
        runtime.trees.put_to_sleep(root.id)


async def erase_removed(runtime: Runtime) -> None:
    try:
        await janitor.collect(runtime, thorough=False)
    except (RepriseError, OSError) as error:
        raise RepriseError(
            f"the session is removed, but not all of it is erased until `reprise gc` succeeds: {error}"
        ) from None

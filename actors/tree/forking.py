"""The command that makes a fork. The new tree's actor takes it, so the origin can be steered meanwhile."""

from pathlib import Path

from reprise.actors import addresses
from reprise.actors.deciders import commands as rules
from reprise.actors.models import registry
from reprise.actors.runtime import Runtime
from reprise.actors.travel.fork import Fork, ForkPlan, check_folder
from reprise.actors.tree import staging
from reprise.actors.tree.request import Request, find
from reprise.events import commands
from reprise.events.errors import UsageError
from reprise.events.kernel import FilesSaved
from reprise.events.messages.files import SaveFiles
from reprise.events.messages.refiner import CommitBranch
from reprise.events.receipts import PlacementPromised, StagingOpened
from reprise.events.views import ForkResult, SessionRow
from reprise.kernel_bridge.files import disk


async def on_fork_session(request: Request, command: commands.ForkSession) -> ForkResult:
    runtime = request.runtime
    origin = find(runtime, command.session)
    into = Path(command.into)
    name = command.name or f"{origin.name[:50]}-fork-{command.tree[:4]}"
    if runtime.log.session(command.tree):
        raise UsageError(f"there is already a session with the id {command.tree}")
    rules.check_name(name)
    runtime.log.check_unused(name)
    with disk.reporting("set up the fork"):
        check_folder(origin, into)
    await _first_checkpoint(runtime, origin)

    made = tuple(str(folder) for folder in (into, *into.parents) if not folder.exists())
    opening = StagingOpened(command.tree, command.into, staging.new_prefix(), fork=True, made=made)
    fork: Fork = await runtime.blocking(Fork, runtime.home, origin, command)
    registry.check_models(fork.config)
    async with staging.opened(runtime, opening) as staged:
        _claim(staged.folder)
        plan: ForkPlan = await runtime.blocking(fork.prepare, staged.folder, name)
        promise = PlacementPromised(staged.id)
        branch = CommitBranch(plan.sessions, plan.amendments, promise, request.receipt(command.tree, plan.result))
        async with runtime.naming:
            find(runtime, origin.id)  # once it is removed, its past may be blanked
            runtime.log.check_unused(name)
            await request.delegate(addresses.REFINER, branch)
    await staged.finish()
    return plan.result


async def _first_checkpoint(runtime: Runtime, origin: SessionRow) -> None:
    """A session that has done nothing yet has no checkpoint."""
    first = runtime.log.earliest(origin.tree, 1, types=[FilesSaved])
    if origin.imported or any(isinstance(record.event, FilesSaved) and record.event.checkpoint for record in first):
        return
    await runtime.post.ask(
        addresses.files(origin.tree), SaveFiles(runtime.log.last_id(), origin.tree, origin.workspace)
    )


@disk.reporting("set up the fork")
def _claim(folder: Path) -> None:
    """Make the staging folder, unless another fork has just taken the same workspace."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    if any(folder.parent.iterdir()):
        raise UsageError(f"{folder.parent} is not an empty folder: a fork needs a new one")
    folder.mkdir()

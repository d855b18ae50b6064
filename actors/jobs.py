"""Running a background job or a gate in its session's sandbox. Neither depends on the kernel."""

import contextlib
import time
from pathlib import Path

import msgspec
import trio

from reprise.actors import addresses
from reprise.actors.addresses import REFINER
from reprise.actors.files import file_clock
from reprise.actors.runtime import Runtime
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.errors import RepriseError
from reprise.events.messages.files import SaveFiles, Working
from reprise.events.messages.refiner import Caller, InspectFiles
from reprise.events.storage.store import Store
from reprise.events.text.units import format_duration
from reprise.kernel_bridge.files import uncaptured

MAX_ENVIRON_BYTES = 2_000_000


def changed_environ(store: Store, digest: str) -> dict[str, str | None]:
    """A cell chose the digest, so it may name anything or nothing."""
    if not digest:
        return {}
    try:
        with store.path(digest).open("rb") as file:
            return msgspec.json.decode(file.read(MAX_ENVIRON_BYTES), type=dict[str, str | None])
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise RepriseError(f"Cannot read the job's environment: {error}") from error


async def run_job(runtime: Runtime, caller: Caller, id: int, job: JobStarted, scope: trio.CancelScope) -> JobFinished:
    config, files, worker = caller.config, addresses.files(caller.tree), f"job/{id}"

    async def checkpoint() -> str:
        with contextlib.suppress(RepriseError):
            return str(
                await runtime.post.ask(files, SaveFiles(runtime.log.last_id(), caller.session, config.rights.workspace))
            )
        return ""

    async def rest(tree: str) -> str:
        if not (job.gate and tree):
            return ""
        workspace, home = Path(config.rights.workspace), runtime.home.folder
        return str(await runtime.blocking(uncaptured.digest, runtime.checkpoints, tree, workspace, home))

    if job.unless and (tree := await checkpoint()) + await rest(tree) == job.unless:
        return JobFinished(id, None, "", unchanged=True)
    code, output = None, "It was stopped."
    runtime.post.send(files, Working(worker, since=file_clock(), unattended=not job.wait))
    if not job.wait:
        runtime.unattended[worker] = caller.session, file_clock()
    try:
        with scope:
            async with runtime.sandboxes.lease(caller.tree, config.rights) as place:
                place.enter(worker)
                try:
                    timeout_s = config.gate_timeout_s if job.gate else None
                    environ = changed_environ(runtime.home.store(caller.tree), job.environ)
                    result = await runtime.launcher.command(
                        place.sandbox, job.command, cwd=job.cwd, timeout_s=timeout_s, environ=environ
                    )
                finally:
                    undone = place.leave(worker)
                late = f"Stopped after {format_duration(config.gate_timeout_s)} (gate_timeout)." * result.timed_out
                notes = filter(None, (late, place.sandbox.explain(result.output), *undone))
                code, output = result.code, result.output + "".join(f"\n[{note}]" for note in notes)
    except RepriseError as error:
        code, output = 126, str(error)
    finally:
        runtime.post.offer(files, Working(worker, until=time.time(), unattended=not job.wait))
    with contextlib.suppress(RepriseError):
        await runtime.post.ask(REFINER, InspectFiles(caller))
    runtime.unattended.pop(worker, None)
    shown, whole = await runtime.keep_output(caller.tree, config, output)
    return JobFinished(id, code, shown, whole, tree := await checkpoint(), rest=await rest(tree))

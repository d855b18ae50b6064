"""The two parts of the gate that run something: a skill's doctests, and the user's `refine.check`."""

import contextlib
import math
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec
import trio
from msgspec.structs import replace

from reprise.actors import addresses
from reprise.actors.deciders.harness_checks import Refused
from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit
from reprise.events.kernel import FilesSaved
from reprise.events.messages.refiner import Caller
from reprise.events.messages.session import Deliver
from reprise.events.model import SpendCharged, Usage
from reprise.events.text import clean, shorten
from reprise.events.text.harness_folder import write_folder
from reprise.kernel_bridge.kernel import HostCall
from reprise.kernel_bridge.sandbox.entry import Ticket
from reprise.kernel_bridge.sandbox.host import Sandbox
from reprise.projections.harness import Entry

DOCTEST_S = 30
CHECK_S = 6 * 3600


async def run_doctests(runtime: Runtime, caller: Caller, name: str, skills: dict[str, str]) -> None:
    """In a scratch kernel that cannot change the workspace, and can ask the host only for other skills."""

    def on_call(call: HostCall) -> None:
        wanted = str(call.arguments.get("name"))
        if call.name == "read_harness" and wanted in skills:
            kernel.answer(call.id, [msgspec.to_builtins(Entry("skill", wanted, skills[wanted]))])
        elif call.name != "cancel":
            kernel.answer(call.id, error="a doctest cannot call on the session")

    async with runtime.sandboxes.lease(caller.tree, replace(caller.config.rights, read_only=True)) as place:
        store = runtime.home.store(caller.tree)
        kernel = await runtime.launcher.kernel(
            place.sandbox, cwd=caller.config.cwd, seed=0, store=store, on_call=on_call
        )
        try:
            result = await kernel.run(f"skills._test({name!r})", timeout_s=DOCTEST_S)
        finally:
            await kernel.aclose()
    if result.status != "ok":
        raise Refused(
            f"skill {name!r} failed its doctests ({result.status}):\n{shorten(result.output, 2000)}{result.death}"
        )


async def measure(runtime: Runtime, caller: Caller, entries: Iterable[Edit]) -> float:
    """The check's score for this H, on the files as they were before the agent began."""
    first = next((r.event for r in runtime.log.tree(caller.tree, types=[FilesSaved])), None)
    if not isinstance(first, FilesSaved) or not first.checkpoint:
        raise RepriseError("the files from before the agent began were not captured")
    with (
        tempfile.TemporaryDirectory(dir=runtime.home.tree(caller.tree), prefix="check-") as scratch,
        tempfile.TemporaryDirectory(prefix="reprise-check-") as files,
    ):
        harness, spend, output = Path(scratch, "harness"), Path(scratch, "spend"), Path(scratch, "output")
        await trio.to_thread.run_sync(write_folder, harness, entries)
        await trio.to_thread.run_sync(runtime.checkpoints.checkout, first.checkpoint, Path(files))
        extra = {"REPRISE_HARNESS": str(harness), "REPRISE_SPEND": str(spend)}
        # The user's own command, so it has no sandbox. The launcher still ends all that it starts.
        unconfined = Sandbox(Ticket(workspace=files), Path(scratch), {**runtime.trees.environ(caller.tree), **extra})
        command = f"exec >{shlex.quote(str(output))}\n{caller.config.refine.check}"
        try:
            result = await runtime.launcher.command(unconfined, command, cwd=files, timeout_s=CHECK_S)
            code, errors = result.code, result.output
        finally:
            usages = msgspec.json.Decoder(Usage).decode_lines(spend.read_bytes()) if spend.exists() else []
            runtime.post.send(addresses.session(caller.session), Deliver([SpendCharged(usage) for usage in usages]))
        last_line = clean(output.read_text(errors="replace")).strip().rpartition("\n")[2]
    with contextlib.suppress(ValueError):
        if not code and math.isfinite(score := float(last_line)):
            return score
    problem = f"exited with {code}" if code else "did not end with a number"
    raise RepriseError(f"refine.check {problem}: {shorten(clean(errors).strip() if code else last_line, 400)}")

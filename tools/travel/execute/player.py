"""One session's kernel in a second run. Its calls to the host get the recorded answers, and nothing else."""

import copy
import math
import os
import re
from collections.abc import Callable

import msgspec
import trio
from msgspec.structs import replace

from reprise.actors.jobs import changed_environ
from reprise.actors.kernel.calls import checked
from reprise.actors.reads import page_of
from reprise.actors.secrets import redact, secret_values
from reprise.events.autonomy import JobStarted
from reprise.events.host_calls import Call, ReadHistory, Send, Spawn, StartJob
from reprise.events.kernel import CellFinished, VariablesSaved
from reprise.events.storage import queries
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.events.text import shorten
from reprise.kernel_bridge.kernel import CellResult, HostCall, Kernel
from reprise.projections.history import TYPES, Entry, entry
from reprise.projections.session import Session
from reprise.tools.travel.execute.stage import Stage
from reprise.tools.travel.execute.work import Cell, Job, patience_s

GRACE_S = 2.0  # for a call that comes out of turn, and for a cell that never ended by itself
POLL_S = 0.001


class Player:
    def __init__(self, log: Log, state: Session, stage: Stage) -> None:
        self.log, self.state, self.stage, self.noise = log, state, stage, stage.scratch.noise
        self.kernel: Kernel | None = None
        self.cell, self.seed, self.job_environ = Cell(0, ""), 0, ""
        self.asked: dict[int, Call] = {}  # by the kernel's id: calls that are not yet matched to the record
        self.tickets: dict[int, int] = {}  # recorded ticket: the kernel's id

    @property
    def running(self) -> bool:
        return self.cell.launched and not self.cell.result

    async def start(self, seed: int) -> None:
        await self.close()
        config, saved, context = self.state.config, self.state.kernel, self.state.setup.context
        self.seed, self.sandbox = seed, await self.stage.sandbox(config.rights)
        self.kernel = await self.stage.launcher.kernel(
            self.sandbox, cwd=self.stage.folder(config.cwd), seed=seed, store=self.stage.store, on_call=self.called
        )
        if saved.saved:
            await self.restore()
        if context and not saved.has_context:
            await self.kernel.bind("context", context.digest, context.format)

    async def restore(self, late: VariablesSaved | None = None) -> None:
        assert self.kernel
        saved = copy.deepcopy(self.state.kernel)
        if late:
            saved.absorb(late)
        paths = tuple(map(self.stage.path, saved.path))
        await self.kernel.restore(replace(saved.snapshot(), cwd=self.stage.path(saved.cwd), path=paths))

    async def close(self) -> None:
        if self.kernel:
            await self.kernel.aclose()
        self.kernel, self.asked, self.tickets = None, {}, {}

    async def launch(self, tasks: trio.Nursery) -> None:
        if not (self.kernel and self.kernel.alive):
            await self.start(self.seed)
        cell, kernel, stage = self.cell, self.kernel, self.stage
        assert kernel

        async def run() -> None:
            cell.result = await kernel.run(stage.text(cell.code), timeout_s=math.inf)

        cell.launched = True
        tasks.start_soon(run)

    async def start_job(self, started: JobStarted, at: float, tasks: trio.Nursery) -> Job:
        job, stage = Job(started, at), self.stage
        sandbox, cwd = await stage.sandbox(self.state.config.rights), stage.folder(started.cwd)
        for log in () if started.wait else re.findall(r">\s*([^\s&;|>]+)", started.command):
            stage.scratch.volatile.add(os.path.relpath(os.path.join(started.cwd, log), stage.workspace))

        command, environ = stage.text(started.command), changed_environ(stage.store, self.job_environ)
        self.job_environ = ""

        async def run() -> None:
            with job.scope:
                ran = await stage.launcher.command(sandbox, command, cwd=cwd, timeout_s=None, environ=environ)
                job.code = ran.code
            job.ended.set()

        tasks.start_soon(run)
        return job

    def called(self, call: HostCall) -> None:
        assert self.kernel
        if call.name == "cancel":
            return  # the record may hold this call too, so it stays to be matched
        if not (request := checked(self.kernel, call)):
            return
        if isinstance(request, ReadHistory):
            return self.kernel.answer(call.id, msgspec.to_builtins(self.history(request)))
        self.asked[call.id] = request

    def history(self, request: ReadHistory) -> list[Entry]:
        """Such a read is not logged, since the log up to the cell is its answer."""
        records = lineage(self.log, self.state.id, request.after, self.cell.id, TYPES)
        if request.elsewhere:
            project = self.state.setup.project
            records = queries.events_elsewhere(
                self.log, project, self.state.id, request.after + 1, self.cell.id - 1, TYPES
            )
        entries, store = filter(None, map(entry, records)), self.stage.store
        return page_of(e if not e.whole or store.path(e.whole).exists() else replace(e, whole="") for e in entries)

    def redacted(self, text: str) -> str:
        return redact(text, secret_values(self.stage.environ, self.state.config.rights.env) if self.stage.own else {})

    def _difference(self, recorded: Call, made: Call) -> str:
        def text(call: Call) -> str:
            if isinstance(call, Send):  # the log has an id where the kernel gave a name
                call = replace(call, to="", asleep=False)
            if isinstance(call, Spawn) and call.context:  # equal values need not have equal pickles
                call = replace(call, context=replace(call.context, digest=""))
            if isinstance(call, StartJob):  # its variables may hold scratch paths
                call = replace(call, environ="")
            return "\n".join(f"{name}: {value}" for name, value in msgspec.to_builtins(call).items())

        return self.noise.diff("call", text(recorded), self.redacted(text(made)))

    async def wait(self, done: Callable[[], object]) -> None:
        """Until `done`, the end of the cell, or the end of patience. A call that holds the cell up is refused."""
        cell = self.cell
        limit_s = min(self.state.config.cell_timeout_s + GRACE_S, patience_s(cell.took_s))
        started = unblocked = trio.current_time()
        while not done() and self.kernel and self.kernel.alive:
            if (now := trio.current_time()) - started > (limit_s if self.running and cell.whole else GRACE_S):
                return
            if not self.asked:
                unblocked = now
            elif now - unblocked > GRACE_S and self.running:
                for id, call in self.asked.items():
                    cell.faults.append(f"this call was not recorded: {shorten(self.redacted(repr(call)), 500)}")
                    self.kernel.answer(id, error="this call was not recorded")
                self.asked = {}
            await trio.sleep(POLL_S)

    async def match(self, ticket: int, name: str, recorded: Call | None) -> None:
        """Threads may call in another order, so an equal call is waited for before a different one is taken."""

        def alike() -> list[int]:
            return [id for id, call in self.asked.items() if call.tag() == name]

        def equal() -> int | None:
            return next((id for id in alike() if not (recorded and self._difference(recorded, self.asked[id]))), None)

        if self.running or not self.cell.faults:
            await self.wait(lambda: alike() or (self.cell.result and self.state.kernel.cell))
        with trio.move_on_after(GRACE_S if self.running and not self.cell.faults else 0):
            while alike() and equal() is None:
                await trio.sleep(10 * POLL_S)
        if not alike():
            return self.cell.faults.append(f"it did not make the recorded call to {name}")
        self.tickets[ticket] = id = equal() or alike()[0]
        made = self.asked.pop(id)
        self.job_environ = made.environ if isinstance(made, StartJob) else ""
        if recorded and (difference := self._difference(recorded, made)):
            self.cell.faults.append(difference)

    def answer(self, ticket: int, value: object, error: str) -> None:
        if self.kernel and ticket in self.tickets:
            self.kernel.answer(self.tickets.pop(ticket), value, error)

    async def finish(self) -> CellResult:
        cell = self.cell
        with trio.move_on_after(math.inf if cell.whole else min(GRACE_S, cell.took_s)):
            await self.wait(lambda: not self.running)
        while self.running:  # an interrupt ends in a kill, if need be
            assert self.kernel
            self.kernel.interrupt()
            await trio.sleep(POLL_S)
        self.sandbox.undo_protected()
        assert cell.result
        return cell.result

    def differences(self, recorded: CellFinished, result: CellResult) -> list[str]:
        old, new, faults = recorded.output, self.redacted(result.output), list(dict.fromkeys(self.cell.faults))
        if recorded.whole and (whole := self.stage.store.path(recorded.whole)).exists():
            old = whole.read_text("utf-8", "replace")
        elif recorded.whole:
            old, new = (text[: self.state.config.output_chars // 4].rpartition("\n")[0] for text in (old, new))
        if result.status != recorded.status:
            faults.append(f"it ended as {result.status}, not as {recorded.status}")
        if len(result.images) != len(recorded.images):
            faults.append(f"it showed {len(result.images)} image(s), not {len(recorded.images)}")
        return [*faults, *filter(None, [self.noise.diff("output", old, new, self.cell.code)])]

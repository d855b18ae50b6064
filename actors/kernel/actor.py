"""A kernel's life: it is started, runs cells, has its variables and files saved, and is put away."""

import contextlib
import math
import secrets
import time
from collections.abc import Awaitable
from pathlib import Path

import msgspec
import trio

from reprise.actors import addresses
from reprise.actors.files import file_clock
from reprise.actors.kernel import notes
from reprise.actors.kernel.calls import Calls
from reprise.actors.post import Mailbox
from reprise.actors.refiner import instructions
from reprise.actors.runtime import Runtime
from reprise.actors.sandboxes import Workplace
from reprise.actors.secrets import redact
from reprise.events.base import Input, handlers
from reprise.events.errors import RepriseError
from reprise.events.kernel import CellFinished, KernelStarted, VariablesSaved
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.control import WantLive
from reprise.events.messages.files import SaveFiles, Working
from reprise.events.messages.kernel import Answer, Clear, Interrupt, Prepare, Rest, RunCell, Warm
from reprise.events.messages.refiner import InspectFiles
from reprise.events.messages.session import Deliver, Saved, SnapshotTaken, WantSaved
from reprise.events.text import clean
from reprise.events.values import Snapshot
from reprise.events.views import Live
from reprise.kernel_bridge.kernel import CellResult, Kernel

LIVE_CHARS = 8000
BUSY_CHECK_S = 0.25
# After the model has thought this long, a cell waits for a new checkpoint, if that is as quick as this. Then a user's
# edit is kept apart even from the same cell's edit of the same file. Larger workspaces are polled instead.
THINKING_S, QUICK_CHECK_S = 0.05, 0.0008
SAVE_DELAY_S = 0.004  # long enough for the next request to leave first


class KernelActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, session: str, tree: str, setup: Prepare) -> None:
        self.runtime, self.mailbox, self.session, self.tree, self.setup = runtime, mailbox, session, tree, setup
        self.store = runtime.home.store(tree)
        self.running: tuple[Kernel, Workplace] | None = None
        self.resources = contextlib.AsyncExitStack()
        self.notes: list[str] = []  # for the next result
        self.cell = self.interrupted = 0
        self.calls = Calls(self.tell)
        self.unsaved: tuple[int, float] | None = None  # a cell, and when it ended
        self.saved = trio.Event()  # set when the latest snapshot has been reported
        self.saved.set()
        self.would_lose = False
        self.checked_at, self.inspected_at, self.output = 0.0, file_clock(), ""

    async def run(self) -> None:
        """Interrupts and answers are handled at once. Everything else waits its turn."""
        queue, jobs = trio.open_memory_channel[Message](math.inf)
        async with trio.open_nursery() as self.tasks:
            self.tasks.start_soon(self.work, jobs)
            while True:
                message = await self.mailbox.receive()
                if isinstance(message, Interrupt):
                    self.interrupted = message.cell
                    if self.running and self.cell == message.cell:
                        self.running[0].interrupt()
                elif isinstance(message, WantLive):
                    output = redact(clean(self.output), self.runtime.secrets(self.tree, self.setup.config))
                    self.runtime.post.offer(message.reply_to, Reply(Live(self.cell, output=output)))
                elif isinstance(message, Answer):
                    self.calls.answer(message)
                else:
                    queue.send_nowait(message)

    async def work(self, jobs: trio.MemoryReceiveChannel[Message]) -> None:
        try:
            while True:
                job = None
                with trio.move_on_after(math.inf if self.unsaved is None else SAVE_DELAY_S):
                    job = await jobs.receive()
                if self.unsaved is not None:
                    await self.save(*self.unsaved)
                if job:
                    await JOBS[type(job)](self, job)
        finally:
            with trio.CancelScope(shield=True):
                await self.resources.aclose()

    def tell(self, message: Message) -> None:
        self.runtime.post.offer(addresses.session(self.session), message)

    def report(self, event: Input, cause: int | None = None) -> None:
        self.tell(Deliver([event], cause))

    async def on_prepare(self, message: Prepare) -> None:
        old, self.setup = self.setup, message
        if message.config.rights != old.config.rights or message.context != old.context:
            await self.close()

    async def on_warm(self, message: Warm) -> None:
        if self.running and self.running[1].key != self.runtime.sandboxes.key(self.tree, self.setup.config.rights):
            await self.close()
        async with trio.open_nursery() as both:
            both.start_soon(self.save_files, SaveFiles(message.moment))
            with contextlib.suppress(RepriseError):  # the first cell tries again, and reports it
                await self.start()

    async def on_rest(self, message: Rest) -> None:
        await self.saved.wait()
        if self.running and (message.force or not self.would_lose) and not await self.running[0].busy():
            await self.close()
        self.runtime.post.offer(message.reply_to, Reply(self.running is None))

    async def on_clear(self, message: Clear) -> None:
        """The kernel goes too, since a variable such as a pool would hang without its processes."""
        await self.saved.wait()  # the saving has a process of its own
        if self.running and await self.running[0].has_processes():
            await self.close()
            self.notes.append("The stop ended the processes that earlier cells had left running.")

    async def on_run_cell(self, message: RunCell) -> None:
        try:
            kernel, place = await self.start()
            sandbox = place.sandbox
            if time.time() - self.checked_at > THINKING_S:
                await self.save_files(SaveFiles(message.cell, within_s=QUICK_CHECK_S))
            place.enter(self)
            if not self.setup.config.rights.read_only or sandbox.backend == "off":  # else every edit is another's
                self.working(since=file_clock())
            self.cell, self.output, timeout_s = message.cell, "", self.setup.config.cell_timeout_s
            self.calls.begin_cell()
            if self.interrupted == message.cell:
                result = CellResult("interrupted")
            else:
                result = await kernel.run(message.code, timeout_s=timeout_s, on_output=self.printed)
            self.notes += [*notes.outcome(result, timeout_s), sandbox.explain(result.output), *sandbox.undo_protected()]
        except RepriseError as error:
            result = CellResult("died")
            self.notes.append(str(error))
        self.unsaved = message.cell, time.time()
        shown, whole = await self.runtime.keep_output(self.tree, self.setup.config, result.output)
        note, self.notes = " ".join(filter(None, self.notes)), []
        self.report(CellFinished(message.cell, result.status, shown, note, whole, result.images), message.cell)
        if result.death:
            self.calls.cancel_all()

    def printed(self, text: str) -> None:
        self.output = (self.output + text[-LIVE_CHARS:])[-LIVE_CHARS:]

    async def start(self) -> tuple[Kernel, Workplace]:
        if self.running and self.running[0].alive:
            return self.running
        await self.close()
        config, context, seed = self.setup.config, self.setup.context, secrets.randbits(32)
        saved = msgspec.convert(await self.runtime.post.ask(addresses.session(self.session), WantSaved()), Saved)
        place = await self.resources.enter_async_context(self.runtime.sandboxes.lease(self.tree, config.rights))
        self.resources.callback(self.leave, place)
        sandbox = place.sandbox
        kernel = await self.runtime.launcher.kernel(
            sandbox, cwd=config.cwd, seed=seed, store=self.store, on_call=self.calls.hear
        )
        self.resources.push_async_callback(kernel.aclose)
        self.running, self.calls.kernel = (kernel, place), kernel
        self.report(KernelStarted(seed, sandbox.backend))
        if saved.latest:
            self.notes.append(notes.restored(saved, await kernel.restore(saved.snapshot) if saved.result else {}))
        if context and not saved.has_context:
            await kernel.bind("context", context.digest, context.format)
        return self.running

    async def close(self) -> None:
        await self.saved.wait()
        if self.session in self.runtime.unattended:
            await self.inspect_files()
        self.calls.cancel_all()
        self.running, self.calls.kernel, self.would_lose = None, None, False
        await self.resources.aclose()

    async def save(self, cell: int, ended: float) -> None:
        """The next cell waits for the files, but not for the variables."""
        self.unsaved, snapshot = None, None
        self.working(until=ended)
        if self.running:
            kernel, place = self.running
            if self.session in self.runtime.unattended:
                await self.inspect_files()  # while what was left running still counts
            with trio.move_on_after(BUSY_CHECK_S):  # with no answer, take it that something is still running
                if not (kernel.alive and await kernel.busy()):
                    self.leave(place)
            if self in place.workers:
                self.working(since=ended, unattended=True)
            snapshot = kernel.snapshot()
        await self.save_files(SaveFiles())
        await self.inspect_files()
        earlier, self.saved = self.saved, trio.Event()
        self.tasks.start_soon(self.collect, cell, snapshot, earlier, self.saved)

    def working(self, since: float | None = None, until: float | None = None, unattended: bool = False) -> None:
        if unattended and since:
            self.runtime.unattended.setdefault(self.session, (self.session, since))
        self.runtime.post.send(addresses.files(self.tree), Working(self.session, since, until, unattended))

    async def inspect_files(self) -> None:
        """An instruction file that this kernel may have written is reviewed at the end of the turn."""
        config, since, self.inspected_at = self.setup.config, self.inspected_at, file_clock()
        with contextlib.suppress(OSError, RepriseError):  # whoever loads the file looks again
            paths = instructions.project_files(Path(config.rights.workspace), Path(config.cwd))
            if any(instructions.changed_at(path) >= since for path in paths):
                await self.runtime.post.ask(addresses.session(self.session), InspectFiles())

    async def save_files(self, request: SaveFiles) -> None:
        with contextlib.suppress(RepriseError):  # the supervisor reports the files actor's failure
            await self.runtime.post.ask(addresses.session(self.session), request)
        self.checked_at = time.time()

    async def collect(
        self, cell: int, pending: Awaitable[Snapshot] | None, earlier: trio.Event, done: trio.Event
    ) -> None:
        message: Message
        try:
            if pending is None:
                raise RepriseError("there is no kernel")
            snapshot = await pending
            message, would_lose = SnapshotTaken(cell, snapshot), bool(snapshot.lost)
        except RepriseError as error:
            message, would_lose = Deliver([VariablesSaved(cell, error=str(error))], cell), True
        await earlier.wait()
        self.would_lose = would_lose
        self.tell(message)
        done.set()

    def leave(self, place: Workplace) -> None:
        if self.runtime.unattended.pop(self.session, None):
            self.runtime.post.offer(
                addresses.files(self.tree), Working(self.session, until=time.time(), unattended=True)
            )
        try:
            self.notes += place.leave(self)
        except RepriseError as error:
            self.notes.append(str(error))


JOBS = handlers(KernelActor)

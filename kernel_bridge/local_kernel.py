"""A running kernel, as the daemon sees it."""

import contextlib
import math
import secrets
from collections.abc import Callable, Coroutine
from typing import Any

import msgspec
import trio

from reprise.events.errors import RepriseError
from reprise.events.text import clean
from reprise.events.values import Image, Snapshot
from reprise.kernel_bridge.channel import Channel, Pending
from reprise.kernel_bridge.images import checked
from reprise.kernel_bridge.intake import Intake
from reprise.kernel_bridge.kernel import CellResult, HostCall, Status
from reprise.kernel_bridge.output import MAX_CHARS
from reprise.kernel_bridge.process import Process, describe
from reprise.kernel_bridge.protocol import MAX_IMAGES, SNAPSHOT_TIMEOUT_S, Format, Order, Reply

INTERRUPT_GRACE_S = 1.0
CANCEL_GRACE_S = 2.0
MAX_BACKGROUND_CHARS = 100_000
_LOAD_TIMEOUT_S = 300
_BUSY_TIMEOUT_S = 2
_MAX_PUTS = 4
MAX_OPEN_CALLS = 100_000


class LocalKernel:
    """Made by the launcher. Runs one cell at a time."""

    def __init__(
        self,
        connection_info: dict[str, Any],
        channel: Channel,
        process: Process,
        intake: Intake,
        on_call: Callable[[HostCall], None],
    ) -> None:
        self.connection_info, self.alive = connection_info, True
        self._channel, self._process, self._intake, self._on_call = channel, process, intake, on_call
        self._life, self._closed = trio.CancelScope(), trio.Event()
        self._death, self._last_output = "", ("", 0)
        self._open_calls: set[int] = set()
        self._clock: trio.CancelScope | None = None  # the running cell's timeout
        self._held, self._left_s, self._interrupted = False, 0.0, False

    async def serve(self, resources: contextlib.ExitStack) -> None:
        """The kernel's own task, from its start until nothing of it is left."""
        try:
            with self._life:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._intake.receive)
                    nursery.start_soon(self._receive_calls, nursery)
                    code = await self._process.wait()
                    self._end(describe(code))
                    # A snapshot that began before the fatal cell is the very one that a restore needs.
                    with trio.move_on_after(SNAPSHOT_TIMEOUT_S):
                        for pending in list(self._intake.snapshots.values()):
                            await pending.get()
                    nursery.cancel_scope.cancel()
        finally:
            self._end("was closed")
            await self._process.kill_all()
            self._last_output = self._process.output.take()
            self._intake.give_up()
            resources.close()
            self._closed.set()

    def _end(self, how: str) -> None:
        self.alive, self._death = False, self._death or f"The kernel {how}."
        self._channel.settle()

    def _kill(self, how: str) -> None:
        self._end(how)
        self._life.cancel()

    async def _receive_calls(self, nursery: trio.Nursery) -> None:
        slots = trio.Semaphore(_MAX_PUTS)

        async def put(call: HostCall) -> None:
            try:
                self.answer(call.id, await self._intake.put(str(call.arguments.get("file"))))
            except RepriseError as error:
                self.answer(call.id, error=str(error))
            slots.release()

        while True:
            try:
                call = await self._channel.next_call()
            except ValueError as error:
                return self._kill(f"was killed because it sent a malformed message ({error})")
            if call.name == "put":
                await slots.acquire()
                nursery.start_soon(put, call)
            elif call.name != "cancel" and call.id in self._open_calls:
                return self._kill("was killed because it sent a malformed message (a call's id is in use)")
            elif call.name != "cancel" and len(self._open_calls) >= MAX_OPEN_CALLS:
                self.answer(call.id, error=f"{MAX_OPEN_CALLS:,} calls are waiting already. Work in smaller batches.")
            elif self.alive:
                (self._open_calls.discard if call.name == "cancel" else self._open_calls.add)(call.id)
                self._on_call(call)

    def _output(self, limit: int = MAX_CHARS) -> tuple[str, int]:
        if not self._closed.is_set():
            return self._process.output.take(limit)
        output, self._last_output = self._last_output, ("", 0)
        return output

    async def _ask(self, kind: str, content: dict[str, Any], timeout_s: float, purpose: str) -> Reply:
        reply = None
        with trio.move_on_after(timeout_s) as limit:
            reply = await self._channel.request(kind, content).get()
        if limit.cancelled_caught:
            self._kill(f"was killed after {timeout_s} s without an answer")
        if reply is None:
            last_line = self._output()[0].strip().rpartition("\n")[2][:500]
            raise RepriseError(f"Cannot {purpose}: {self._death} {last_line}".rstrip())
        if reply.status == "error":
            raise RepriseError(f"Cannot {purpose}: {clean(reply.evalue[:500])}")
        return reply

    async def ready(self, timeout_s: float) -> None:
        try:
            await self._ask("kernel_info", {}, timeout_s, "start a kernel")
        except BaseException:
            await self.aclose()
            raise

    async def run(self, code: str, *, timeout_s: float, on_output: Callable[[str], None] | None = None) -> CellResult:
        """Cancelling this kills the kernel; `interrupt` is the gentle way."""
        assert self._clock is None, "one cell at a time"
        background, skipped = self._output(MAX_BACKGROUND_CHARS)
        if background.strip():
            background = f"[background output]\n{background.rstrip()}\n[end of background output]\n"
        self._process.output.listener = on_output
        self._clock, self._left_s, self._interrupted = trio.CancelScope(), timeout_s, False
        if not self._held:
            self._clock.relative_deadline = timeout_s
        started = trio.current_time()
        stopped: Status | None = None
        try:
            pending = self._channel.request("execute", {"code": code})
            with self._clock:
                await pending.done.wait()
            if not pending.done.is_set():
                stopped = "interrupted" if self._interrupted else "timeout"
                await self._stop(pending, started)
            output, omitted = self._output()
        except BaseException:
            self._kill("was killed because its cell was abandoned")
            raise
        finally:
            self._clock = self._process.output.listener = None
        reply = pending.value
        images: tuple[Image, ...] = ()
        if reply and reply.images:
            images = await trio.to_thread.run_sync(lambda: tuple(filter(None, map(checked, reply.images[:MAX_IMAGES]))))
            if dropped := len(reply.images) - len(images):
                output += f"\n[{dropped} invalid images left out]\n"
        status = stopped or (reply.status if reply else "died")
        text = background + output if background.strip() else output
        return CellResult(status, text, images, skipped + omitted, self._death)

    async def _stop(self, pending: Pending[Reply], started: float) -> None:
        interrupt = Order("interrupt", cell_age_s=trio.current_time() - started)
        for order, grace_s in (interrupt, INTERRUPT_GRACE_S), (Order("cancel"), CANCEL_GRACE_S):
            with trio.move_on_after(grace_s):
                await self._process.order(order)
                await pending.done.wait()
                return
        self._kill(f"was killed because the cell ignored the {'interrupt' if self._interrupted else 'timeout'}")
        await self._closed.wait()

    def interrupt(self) -> None:
        if self._clock is not None and not self._clock.cancel_called:
            self._interrupted = True
            self._clock.cancel()

    def hold_timeout(self, held: bool) -> None:
        """While held, the timeout of the running cell, and of later ones, stands still."""
        if self._clock is not None and held != self._held:
            if held:
                self._left_s = self._clock.deadline - trio.current_time()
            self._clock.deadline = math.inf if held else trio.current_time() + self._left_s
        self._held = held

    def answer(self, id: int, value: Any = None, error: str = "") -> None:
        self._open_calls.discard(id)
        self._channel.send("host_answer", {"id": id, "value": value, "error": error})

    def snapshot(self) -> Coroutine[Any, Any, Snapshot]:
        """The request leaves at the call, not at the `await`, so a cell that is run afterwards cannot overtake it."""
        name, pending = f".reprise-{secrets.token_hex(8)}", Pending[Snapshot | RepriseError]()
        if self.alive and self._intake.open:  # a dead kernel's pipe closes before its warden tells of the death
            self._intake.snapshots[name] = pending
            self._channel.send("snapshot_request", {"name": name})
        else:
            pending.set(None)

        async def collect() -> Snapshot:
            with trio.move_on_after(2 * SNAPSHOT_TIMEOUT_S):
                await pending.get()
            if isinstance(pending.value, Snapshot):
                return pending.value
            raise pending.value or RepriseError(f"Cannot save the variables: {self._death or 'no answer came.'}")

        return collect()

    async def restore(self, snapshot: Snapshot) -> dict[str, str]:
        """Gives every name that is missing afterwards, the snapshot's `lost` included, with the reason."""
        content = {"snapshot": msgspec.to_builtins(snapshot)}
        return snapshot.lost | (await self._ask("restore", content, _LOAD_TIMEOUT_S, "restore the variables")).failed

    async def bind(self, name: str, digest: str, format: Format) -> None:
        await self._ask("bind", {"name": name, "digest": digest, "format": format}, _LOAD_TIMEOUT_S, f"set `{name}`")

    async def busy(self) -> bool:
        """Whether closing the kernel would end a subprocess, a thread or a task that a cell started."""
        with trio.move_on_after(_BUSY_TIMEOUT_S):
            while (reply := await self._channel.request("busy", {}).get()) and reply.saving:
                await trio.sleep(0.02)  # a snapshot's process is not the cell's
            return reply is not None and (reply.busy or await self.has_processes())
        return self.alive

    async def has_processes(self) -> bool:
        with trio.move_on_after(_BUSY_TIMEOUT_S):
            return await self._process.order(Order("census"))
        return self.alive

    async def aclose(self) -> None:
        """Kill the kernel and all that it started. Pending snapshots fail."""
        self._kill("was closed")
        with trio.CancelScope(shield=True):
            await self._closed.wait()

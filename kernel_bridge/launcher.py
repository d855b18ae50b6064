"""Starts kernels and commands in a sandbox, by way of one warm fork parent."""

import contextlib
import math
import os
import secrets
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path

import msgspec
import trio
import zmq

from reprise.events.errors import RepriseError
from reprise.events.storage.store import Store
from reprise.kernel_bridge.channel import Channel
from reprise.kernel_bridge.intake import Intake
from reprise.kernel_bridge.kernel import CommandResult as CommandResult
from reprise.kernel_bridge.kernel import HostCall
from reprise.kernel_bridge.kernel import Launcher as Launcher
from reprise.kernel_bridge.local_kernel import LocalKernel
from reprise.kernel_bridge.process import Process
from reprise.kernel_bridge.protocol import PORTS, Launch, Setup
from reprise.kernel_bridge.sandbox.host import Sandbox

_START_TIMEOUT_S = 60
_FINDS_PYTHON = ("PYTHONHOME", "PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")


async def _hand_over(link: trio.socket.SocketType, fds: Sequence[int]) -> bool:
    """Tells whether the process at the other end took them."""
    rights = b"".join(fd.to_bytes(4, sys.byteorder) for fd in fds)
    try:
        await link.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, rights)])
        return bool(await link.recv(1))
    except ConnectionError:
        return False


class LocalLauncher:
    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", sockets: Path, nursery: trio.Nursery) -> None:
        self._context, self._sockets, self._nursery = context, sockets, nursery
        self._turn = trio.Lock()
        self._doors: dict[tuple[int, int], trio.socket.SocketType] = {}  # to the wardens that are shared, by sandbox
        self._start_parent()

    def _start_parent(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            self.parent = subprocess.Popen(
                [sys.executable, "-P", "-X", "utf8", "-m", "reprise.kernel_bridge.guest.parent"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in _FINDS_PYTHON if name in os.environ} | {"PYTHONHASHSEED": "0"},
                start_new_session=True,
            )
        self._link = trio.socket.from_stdlib_socket(ours)

    def _stop_parent(self) -> None:
        self._link.close()
        self.parent.kill()
        self.parent.wait()

    async def _fork(self, fds: Sequence[int]) -> trio.socket.SocketType:
        """Have the parent fork a warden for these descriptors. Gives the door through which it takes more."""
        for _ in range(2):
            door, theirs = socket.socketpair()
            with door, theirs, trio.move_on_after(_START_TIMEOUT_S, shield=True):
                if await _hand_over(self._link, [theirs.fileno(), *fds]):
                    return trio.socket.from_stdlib_socket(door.dup())
            self._stop_parent()
            self._start_parent()
        raise RepriseError("The process that starts kernels keeps failing. See the daemon's log for the cause.")

    async def _entrust(self, launch: Launch, fds: Sequence[int]) -> None:
        """Hand the descriptors to a warden. Sharing one saves each kernel a fork, and a quarter of its memory."""
        key = launch.ticket.holder, launch.ticket.holder_mounts
        async with self._turn:
            if launch.ticket.backend != "bubblewrap" or isinstance(launch.work, str):
                return (await self._fork(fds)).close()
            if key in self._doors:
                with trio.move_on_after(_START_TIMEOUT_S, shield=True) as limit:
                    if await _hand_over(self._doors[key], fds):
                        return
                self._doors.pop(key).close()
                if limit.cancelled_caught:  # it may yet take them, so no other warden may
                    raise RepriseError("The process that starts this sandbox's kernels does not answer. Try again.")
            for left in [other for other, door in self._doors.items() if door.is_readable()]:
                self._doors.pop(left).close()
            self._doors[key] = await self._fork(fds)

    async def _launch(self, launch: Launch, fds: Sequence[int] = ()) -> Process:
        request = msgspec.json.encode(launch) + b"\n"
        ours, theirs = socket.socketpair()
        warden = trio.SocketStream(trio.socket.from_stdlib_socket(ours))
        process = Process(warden)
        try:
            with theirs:
                await self._entrust(launch, [theirs.fileno(), process.output.writer, *fds])
            with contextlib.suppress(trio.BrokenResourceError):  # `process.wait` tells of the end
                await warden.send_all(request)
        except BaseException:
            process.close()
            raise
        return process

    async def kernel(
        self, sandbox: Sandbox, *, cwd: str, seed: int, store: Store, on_call: Callable[[HostCall], None]
    ) -> LocalKernel:
        folders = str(sandbox.scratch.resolve()), str(store.folder.resolve()), sandbox.packages
        setup = Setup(secrets.token_hex(16), seed, *folders)
        address = self._sockets / f"k{secrets.token_hex(4)}"
        try:
            with contextlib.ExitStack() as kept, contextlib.ExitStack() as handed:
                notices, notifier = os.pipe()
                kept.callback(os.close, notices)
                handed.callback(os.close, notifier)
                fds = [notifier]
                for port in PORTS.values():
                    listener = handed.enter_context(socket.socket(socket.AF_UNIX))
                    listener.bind(f"{address}-{port}")
                    kept.callback(Path(f"{address}-{port}").unlink, missing_ok=True)
                    listener.listen()
                    fds.append(listener.fileno())
                channel = kept.enter_context(contextlib.closing(Channel(self._context, address, setup.key)))
                process = await self._launch(Launch(sandbox.ticket, cwd, dict(sandbox.environ), setup), fds)
                kept.callback(process.close)
                ports = {f"{name}_port": port for name, port in (PORTS | {"stdin": 5}).items()}
                info = {"transport": "ipc", "ip": str(address), "key": setup.key, **ports}
                kernel = LocalKernel(info, channel, process, Intake(setup.scratch, store, notices), on_call)
                self._nursery.start_soon(kernel.serve, kept.pop_all())
        except (OSError, UnicodeError, zmq.ZMQError) as error:
            raise RepriseError(f"Cannot start a kernel with its sockets in {self._sockets}: {error}") from error
        await kernel.ready(_START_TIMEOUT_S)
        return kernel

    async def command(
        self,
        sandbox: Sandbox,
        command: str,
        *,
        cwd: str,
        timeout_s: float | None,
        environ: Mapping[str, str | None] = {},
    ) -> CommandResult:
        """Run a bash command in the sandbox. Nothing that it starts outlives this call."""
        variables = {name: value for name, value in {**sandbox.environ, **environ}.items() if value is not None}
        try:
            process = await self._launch(Launch(sandbox.ticket, cwd, variables, command))
        except (OSError, UnicodeError) as error:
            raise RepriseError(f"Cannot start a command: {error}") from error
        with contextlib.closing(process):
            code = None
            try:
                with trio.move_on_after(math.inf if timeout_s is None else timeout_s) as limit:
                    code = await process.wait()
            finally:
                await process.kill_all()
            code = -9 if code is None else code
            return CommandResult(code if code >= 0 else 128 - code, process.output.take()[0], limit.cancelled_caught)


@contextlib.asynccontextmanager
async def open_launcher(context: "zmq.Context[zmq.Socket[bytes]]", sockets: Path) -> AsyncIterator[LocalLauncher]:
    """Leaving the block kills every kernel."""
    async with trio.open_nursery() as nursery:
        launcher = LocalLauncher(context, sockets, nursery)
        try:
            yield launcher
        finally:
            launcher._stop_parent()
            for door in launcher._doors.values():
                door.close()
            nursery.cancel_scope.cancel()

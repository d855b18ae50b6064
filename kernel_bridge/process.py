"""The host's hold on one sandboxed process: the connection to its warden, and its output."""

import contextlib
import signal

import msgspec
import trio

from reprise.kernel_bridge.channel import Pending
from reprise.kernel_bridge.output import Output
from reprise.kernel_bridge.protocol import Order

_CLOSE_TIMEOUT_S = 5


class Process:
    def __init__(self, warden: trio.SocketStream) -> None:
        self.output = Output()
        self._warden, self._turn = warden, trio.Lock()
        self._answer, self._ended = Pending[bool](), False

    async def order(self, order: Order) -> bool:
        """Returns once it is carried out, so that no signal strays into the next cell.

        Tells whether the process has descendants.
        """
        async with self._turn:
            if self._ended:
                return False
            self._answer = Pending[bool]()
            with contextlib.suppress(
                trio.BrokenResourceError, trio.ClosedResourceError
            ):  # `wait` is about to see the end
                await self._warden.send_all(msgspec.json.encode(order) + b"\n")
            return bool(await self._answer.get())

    async def wait(self) -> int | None:
        """Gather output until the process ends. Gives its code, minus a signal's number, or None if unknown."""
        code = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.output.pump)
            with contextlib.suppress(trio.BrokenResourceError), contextlib.ExitStack() as stack:
                stack.callback(self._end)
                while code is None and (lines := await self._warden.receive_some()):
                    for line in lines.split():
                        if line.isalpha():
                            self._answer.set(line == b"crowded")
                        else:
                            code = int(line)
            nursery.cancel_scope.cancel()
        return code

    def _end(self) -> None:
        self._ended = True
        self._answer.set(False)

    async def kill_all(self) -> None:
        """Return once the warden has killed every descendant and hung up."""
        with (
            trio.move_on_after(_CLOSE_TIMEOUT_S, shield=True),
            contextlib.suppress(trio.BrokenResourceError, OSError),  # it left already
        ):
            self._warden.socket.shutdown(trio.socket.SHUT_WR)
            async for _ in self._warden:
                pass

    def close(self) -> None:
        self._warden.socket.close()
        self.output.close()


def describe(code: int | None) -> str:
    if code is None:
        return "was killed together with its supervisor"
    if code >= 0:
        return f"exited with code {code}"
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), probably because it ran out of memory"
    name = next((known.name for known in signal.Signals if known == -code), "unnamed")
    return f"was killed by signal {-code} ({name})"

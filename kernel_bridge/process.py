"""The host's hold on one sandboxed process: the connection to its process supervisor, and its output."""

import contextlib
import signal

import msgspec
import trio

from reprise.kernel_bridge.channel import Pending
from reprise.kernel_bridge.output import Output
from reprise.kernel_bridge.protocol import HAS_DESCENDANTS, SupervisorRequest

_CLOSE_TIMEOUT_S = 5


class ProcessHandle:
    def __init__(self, supervisor: trio.SocketStream) -> None:
        self.output = Output()
        self._supervisor = supervisor
        self._one_request = trio.Lock()
        self._answer = Pending[bool]()
        self._ended = False

    async def request(self, request: SupervisorRequest) -> bool:
        """Have the supervisor carry out a request, and return whether the process has descendants.

        It returns only once that is done, so that no signal strays into the next cell.
        """
        async with self._one_request:
            if self._ended:
                return False
            self._answer = Pending[bool]()
            # If the connection is gone, `wait` is about to see the end.
            with contextlib.suppress(trio.BrokenResourceError, trio.ClosedResourceError):
                await self._supervisor.send_all(msgspec.json.encode(request) + b"\n")
            return bool(await self._answer.get())

    async def wait(self) -> int | None:
        """Gather output until the process ends. Returns its code, minus a signal's number, or None if unknown."""
        code = None
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.output.pump)
            try:
                with contextlib.suppress(trio.BrokenResourceError):
                    code = await self._receive_exit_code()
            finally:
                self._ended = True
                self._answer.set(False)
            nursery.cancel_scope.cancel()
        return code

    async def _receive_exit_code(self) -> int | None:
        """Hand out the supervisor's answers until it writes the exit code or hangs up."""
        code = None
        while code is None:
            data = await self._supervisor.receive_some()
            if not data:
                break
            for line in data.split():
                if line.isalpha():
                    self._answer.set(line == HAS_DESCENDANTS)
                else:
                    code = int(line)
        return code

    async def kill_all(self) -> None:
        """Return once the supervisor has killed every descendant and hung up."""
        with (
            trio.move_on_after(_CLOSE_TIMEOUT_S, shield=True),
            contextlib.suppress(trio.BrokenResourceError, OSError),  # it left already
        ):
            self._supervisor.socket.shutdown(trio.socket.SHUT_WR)
            async for _ in self._supervisor:
                pass

    def close(self) -> None:
        self._supervisor.socket.close()
        self.output.close()


def describe_exit(code: int | None) -> str:
    """Put what `ProcessHandle.wait` returned into words that follow "The kernel"."""
    if code is None:
        return "was killed together with its supervisor"
    if code >= 0:
        return f"exited with code {code}"
    if code == -signal.SIGKILL:
        return "was killed (SIGKILL), probably because it ran out of memory"
    try:
        name = signal.Signals(-code).name
    except ValueError:
        name = "unnamed"
    return f"was killed by signal {-code} ({name})"

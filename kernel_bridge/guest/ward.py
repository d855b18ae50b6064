"""One kernel or command in a warden's care: how it starts, and how it and its descendants are signalled."""

import contextlib
import ctypes
import itertools
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence

import msgspec
import psutil

from reprise.kernel_bridge.guest.cells import CANCEL
from reprise.kernel_bridge.guest.server import Server
from reprise.kernel_bridge.protocol import Launch, Order
from reprise.kernel_bridge.sandbox import entry, linux
from reprise.kernel_bridge.sandbox.broker import Broker

Census = Callable[[], dict[int, list[int]]]  # `entry.marked`, run at most once for all the wards that ask
_ORDER = msgspec.json.Decoder(Order)
_CLOCK_TICKS_S = 0.02  # how coarse a process's start time is
_KILL_ROUNDS = 1000
_FORK = ctypes.PyDLL(None, use_errno=True).fork


def fork() -> int:
    """With one thread there is little for os.fork's hooks to repair, and they would copy pages into every child."""
    pid: int = _FORK()
    if pid < 0:
        raise OSError(ctypes.get_errno(), "No new process can be started: the system is short of memory or processes.")
    if pid == 0:
        vars(threading.main_thread())["_native_id"] = threading.get_native_id()
    return pid


class Ward:
    def __init__(self, connection: int, *fds: int) -> None:
        self.connection, self.fds, self.unread = connection, fds, b""  # the first of `fds` is the output pipe
        self.pid, self.running = 0, False
        self._mark: int | None = None
        self._rounds = 0

    def start(self, server: Server, launch: Launch, broker: Broker | None) -> None:
        if launch.ticket.backend == "bubblewrap":
            self._mark = entry.new_mark()
        self._born = time.monotonic()
        self.pid = fork()
        if self.pid == 0:
            try:
                _become(server, launch, broker, *self.fds)
            except Exception as error:
                os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
            finally:
                os._exit(126)
        self.running = True
        for fd in self.fds:
            os.close(fd)
        self.fds = ()

    def tell(self, line: bytes) -> None:
        with contextlib.suppress(ConnectionError):  # the next read finds the daemon gone
            os.write(self.connection, line + b"\n")

    def obey(self, line: bytes, census: Census) -> None:
        order, family = _ORDER.decode(line), self._family(census)
        if order.kind == "cancel":
            os.kill(self.pid, CANCEL)
        elif order.kind == "interrupt":
            # What earlier cells started, such as a server, is spared.
            since_s = time.monotonic() - self._born - order.cell_age_s - _CLOCK_TICKS_S
            os.kill(self.pid, signal.SIGINT)
            for process in _live(family - {self.pid}):
                with contextlib.suppress(psutil.Error):
                    if process.create_time() - psutil.Process(self.pid).create_time() >= since_s:
                        process.send_signal(signal.SIGINT)
        self.tell(b"crowded" if _live(family - {self.pid}) else b"alone")

    def kill(self, census: Census) -> bool:
        """One round of killing. Tells whether another is needed."""
        processes = _live(self._family(census))
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        self._rounds += 1
        return bool(processes) and self._rounds < _KILL_ROUNDS

    def close(self) -> None:
        if self.pid and sys.platform != "linux":  # where orphans go to init, only the process group finds them
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        for fd in self.connection, *self.fds, *([] if self._mark is None else [self._mark]):
            os.close(fd)

    def _family(self, census: Census) -> set[int]:
        """The process and its descendants."""
        if not self.pid:
            return set()
        if self._mark is None:  # the warden has no other ward
            return {process.pid for process in psutil.Process().children(recursive=True)}
        found = set(census().get(os.fstat(self._mark).st_ino, ()))
        if self.running and self.pid not in found:  # it is ending, or its mark cannot be read
            found |= {self.pid, *(process.pid for process in psutil.Process(self.pid).children(recursive=True))}
        return found


def _live(pids: set[int]) -> Sequence[psutil.Process]:
    found = []
    for pid in pids:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                found.append(process)
    return found


def _become(server: Server, launch: Launch, broker: Broker | None, output: int, *fds: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.setsid()
    kept = [*fds, broker.childs_end.fileno()] if broker else fds
    for low, high in itertools.pairwise([2, *sorted(kept), os.sysconf("SC_OPEN_MAX")]):
        os.closerange(low + 1, high)
    for fd in fds:
        os.set_inheritable(fd, False)
    os.environ.update(launch.environ)
    entry.confine(launch.ticket, broker)
    if sys.platform == "linux":
        linux.call("prctl", linux.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    os.chdir(launch.cwd)
    if isinstance(launch.work, str):
        for ignored in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT:
            signal.signal(ignored, signal.SIG_DFL)
        os.execvp("bash", ["bash", "-c", launch.work])
    server.serve(launch.work, *fds)

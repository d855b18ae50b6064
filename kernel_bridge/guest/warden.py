"""The warden: parent of one kernel or command, which signals it, reports its end and leaves nothing of it behind."""

import contextlib
import ctypes
import itertools
import os
import select
import signal
import sys
import time
from collections.abc import Sequence

import msgspec
import psutil

from reprise.kernel_bridge.guest.cells import CANCEL
from reprise.kernel_bridge.guest.server import Server
from reprise.kernel_bridge.protocol import Launch, Order
from reprise.kernel_bridge.sandbox.entry import Ticket, confine, join, strays

_LAUNCH, _ORDER = msgspec.json.Decoder(Launch), msgspec.json.Decoder(Order)
_LIBC = ctypes.CDLL(None)
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER = 1, 36
_CLOCK_TICKS_S = 0.02  # how coarse a process's start time is
_KILL_ROUNDS = 1000


def main(server: Server, connection: int, output: int, *fds: int) -> None:
    os.dup2(output, 1)
    os.dup2(output, 2)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(connection, "rb", closefd=False) as daemon:
        if not (line := daemon.readline()):
            return
    launch = _LAUNCH.decode(line)
    join(launch.ticket)
    _prctl(_SET_CHILD_SUBREAPER, 1)  # orphans become our children, so even `setsid` hides nothing
    born = time.monotonic()
    if (child := os.fork()) == 0:
        try:
            _become(server, launch, fds)
        except Exception as error:
            os.write(2, f"{type(error).__name__}: {error}\n".encode(errors="replace"))
        finally:
            os._exit(126)
    for fd in fds:
        os.close(fd)
    try:
        _watch(child, born, connection, launch.ticket)
    finally:
        _kill_descendants(child, launch.ticket)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        _LIBC.prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def _become(server: Server, launch: Launch, fds: Sequence[int]) -> None:
    os.setsid()
    kept = [2, *sorted(fds), os.sysconf("SC_OPEN_MAX")]
    for low, high in itertools.pairwise(kept):
        os.closerange(low + 1, high)
    for fd in fds:
        os.set_inheritable(fd, False)
    os.environ.clear()
    os.environ.update(launch.environ)
    confine(launch.ticket)
    _prctl(_SET_PDEATHSIG, signal.SIGKILL)
    os.chdir(launch.cwd)
    if isinstance(launch.work, str):
        for ignored in signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT:
            signal.signal(ignored, signal.SIG_DFL)
        os.execvp("bash", ["bash", "-c", launch.work])
    server.serve(launch.work, *fds)


def _watch(child: int, born: float, daemon: int, ticket: Ticket) -> None:
    """Obey the daemon until it closes the connection."""
    ended, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    running = True
    with contextlib.suppress(ConnectionError):
        while True:
            if (code := _reap().get(child)) is not None and running:
                running = False
                os.write(daemon, b"%d\n" % code)
            if ended in select.select([daemon, ended], [], [])[0]:
                os.read(ended, 4096)
                continue
            if not (data := os.read(daemon, 4096)):
                return
            for order in _ORDER.decode_lines(data) if running else ():
                if order.kind == "cancel":
                    os.kill(child, CANCEL)
                elif order.kind == "interrupt":
                    _interrupt(child, time.monotonic() - born - order.cell_age_s, ticket)
                os.write(daemon, b"crowded\n" if len(_descendants(ticket)) > 1 else b"alone\n")


def _interrupt(child: int, cell_start_s: float, ticket: Ticket) -> None:
    """Signal the kernel and what its cell started. What earlier cells started, such as a server, is spared."""
    others = [process for process in _descendants(ticket) if process.pid != child]
    os.kill(child, signal.SIGINT)
    for process in others:
        with contextlib.suppress(psutil.Error):
            if process.create_time() - psutil.Process(child).create_time() >= cell_start_s - _CLOCK_TICKS_S:
                process.send_signal(signal.SIGINT)


def _reap() -> dict[int, int]:
    codes = {}
    with contextlib.suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _descendants(ticket: Ticket) -> list[psutil.Process]:
    """The live ones. Under bubblewrap `strays` knows them all, and elsewhere it knows none."""
    found = []
    for pid in strays(ticket) or [process.pid for process in psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            if (process := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                found.append(process)
    return found


def _kill_descendants(group: int, ticket: Ticket) -> None:
    for _ in range(_KILL_ROUNDS):
        if not (processes := _descendants(ticket)):
            break
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.002)
    _reap()
    if sys.platform != "linux":  # where orphans go to init, only the process group finds them
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)

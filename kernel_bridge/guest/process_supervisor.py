"""The parent of kernels or of a command, which signals them, reports their end and leaves nothing behind.

The kernels of one bubblewrap sandbox share a supervisor, since marks tell their descendants apart. Any other has one
process. Each process has its own connection to the daemon, and is killed when that closes. The supervisor exits with
the last.
"""

import contextlib
import functools
import os
import select
import signal
import socket
import sys
import time

import msgspec

from reprise.kernel_bridge.guest.server import Server
from reprise.kernel_bridge.guest.supervised_process import PidsByMark, SupervisedProcess
from reprise.kernel_bridge.protocol import MAX_FDS, LaunchRequest
from reprise.kernel_bridge.sandbox import entry, linux
from reprise.kernel_bridge.sandbox.broker import Broker

_LAUNCH = msgspec.json.Decoder(LaunchRequest)
_KILL_PAUSE_MS = 2


class ProcessSupervisor:
    def __init__(self, server: Server, handover: int, *first: int) -> None:
        """`first` are the first process's descriptors. Those of later ones come on the socket `handover`."""
        self._server = server
        self._handover = socket.socket(fileno=handover)
        self._processes: dict[int, SupervisedProcess] = {}  # by connection
        self._dying: list[SupervisedProcess] = []
        self._joined_sandbox = False
        self._broker: Broker | None = None
        self._signals = _pipe_for_signals()
        if sys.platform == "linux":  # orphans become our children, so even `setsid` hides nothing
            linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._poll = select.poll()
        for fd in handover, self._signals:
            self._poll.register(fd, select.POLLIN)
        self._add(SupervisedProcess(*first))

    def run(self) -> None:
        try:
            while self._processes or self._dying:
                timeout_ms = _KILL_PAUSE_MS if self._dying else None
                ready = self._poll.poll(timeout_ms)
                # Taken after the poll, so it is no older than any request that it answers.
                marked = functools.cache(entry.marked)
                for fd, events in ready:
                    self._on_ready(fd, events, marked)
                self._kill_dying(marked)
        finally:
            self._dying += self._processes.values()
            while self._dying:
                self._kill_dying(functools.cache(entry.marked))
                time.sleep(_KILL_PAUSE_MS / 1000)

    def _on_ready(self, fd: int, events: int, marked: PidsByMark) -> None:
        if fd == self._signals:
            os.read(fd, 4096)
            self._reap()
        elif fd in self._processes:
            self._read_requests(self._processes[fd], marked)
        elif fd == self._handover.fileno():
            self._receive_process()
        elif self._broker and events & select.POLLIN:
            self._broker.answer(fd)
        else:  # the broker's last caller has ended
            self._poll.unregister(fd)

    def _add(self, process: SupervisedProcess) -> None:
        self._processes[process.connection] = process
        self._poll.register(process.connection, select.POLLIN)

    def _receive_process(self) -> None:
        with contextlib.suppress(ConnectionError):
            _, fds, _, _ = socket.recv_fds(self._handover, 1, MAX_FDS)
            if fds:
                self._add(SupervisedProcess(*fds))
                self._handover.send(b".")
                return
        self._poll.unregister(self._handover)  # the daemon will send no more

    def _read_requests(self, process: SupervisedProcess, marked: PidsByMark) -> None:
        lines = process.read_lines()
        if lines is None:
            self._begin_killing(process)
            return
        for line in lines:
            if process.running:
                process.handle(line, marked)
            elif not process.pid:
                try:
                    self._start(process, _LAUNCH.decode(line))
                except OSError as error:
                    process.report_failed_start(error)
                    self._begin_killing(process)
                    return

    def _start(self, process: SupervisedProcess, launch: LaunchRequest) -> None:
        if not self._joined_sandbox:
            self._broker = entry.join(launch.ticket)
            self._joined_sandbox = True
        process.start(self._server, launch, self._broker)
        if self._broker:
            for listener in self._broker.take_over():
                self._poll.register(listener, select.POLLIN)

    def _begin_killing(self, process: SupervisedProcess) -> None:
        self._poll.unregister(process.connection)
        del self._processes[process.connection]
        self._dying.append(process)

    def _reap(self) -> None:
        """Collect every child that has ended, orphans included, and report those that the daemon waits for."""
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                for process in *self._processes.values(), *self._dying:
                    if process.running and process.pid == pid:
                        process.report_exit(os.waitstatus_to_exitcode(status))

    def _kill_dying(self, marked: PidsByMark) -> None:
        """Do one round of killing, and hang up for each process of which nothing is left."""
        finished = []
        for process in self._dying:
            if not process.kill(marked):
                finished.append(process)
        for process in finished:
            self._reap()
            self._dying.remove(process)
            process.close()


def _pipe_for_signals() -> int:
    """Return a descriptor that becomes readable when a child ends."""
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    return reader

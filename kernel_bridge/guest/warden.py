"""The warden: parent of kernels or of a command, which signals them, reports their end and leaves nothing behind.

The kernels of one bubblewrap sandbox share a warden, since marks tell their descendants apart. Any other has one
ward. Each ward has its own connection to the daemon, and is killed when that closes. The warden leaves with the last.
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
from reprise.kernel_bridge.guest.ward import Census, Ward
from reprise.kernel_bridge.protocol import MAX_FDS, Launch
from reprise.kernel_bridge.sandbox import entry, linux
from reprise.kernel_bridge.sandbox.broker import Broker

_LAUNCH = msgspec.json.Decoder(Launch)
_KILL_PAUSE_MS = 2


class Warden:
    def __init__(self, server: Server, door: int, *first: int) -> None:
        """Later wards' descriptors come through `door`."""
        self._server, self._door, self._joined = server, socket.socket(fileno=door), False
        self._wards: dict[int, Ward] = {}  # by connection
        self._dying: list[Ward] = []
        self._broker: Broker | None = None
        self._woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        if sys.platform == "linux":  # orphans become our children, so even `setsid` hides nothing
            linux.call("prctl", linux.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._poll = select.poll()
        for fd in door, self._woken:
            self._poll.register(fd, select.POLLIN)
        self._adopt(Ward(*first))

    def run(self) -> None:
        try:
            while self._wards or self._dying:
                ready = self._poll.poll(_KILL_PAUSE_MS if self._dying else None)
                # Taken after the poll, so it is no older than any order that it answers.
                census = functools.cache(entry.marked)
                for fd, events in ready:
                    if fd == self._woken:
                        os.read(fd, 4096)
                        self._reap()
                    elif fd in self._wards:
                        self._hear(self._wards[fd], census)
                    elif fd == self._door.fileno():
                        self._admit()
                    elif self._broker and events & select.POLLIN:
                        self._broker.answer(fd)
                    else:  # the broker's last caller has ended
                        self._poll.unregister(fd)
                self._sweep(census)
        finally:
            self._dying += self._wards.values()
            while self._dying:
                self._sweep(functools.cache(entry.marked))
                time.sleep(_KILL_PAUSE_MS / 1000)

    def _adopt(self, ward: Ward) -> None:
        self._wards[ward.connection] = ward
        self._poll.register(ward.connection, select.POLLIN)

    def _admit(self) -> None:
        with contextlib.suppress(ConnectionError):
            if fds := socket.recv_fds(self._door, 1, MAX_FDS)[1]:
                self._adopt(Ward(*fds))
                self._door.send(b".")
                return
        self._poll.unregister(self._door)

    def _hear(self, ward: Ward, census: Census) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = os.read(ward.connection, 65_536)
        *lines, ward.unread = (ward.unread + data).split(b"\n")
        for line in lines:
            if ward.running:
                ward.obey(line, census)
            elif not ward.pid and not self._start(ward, _LAUNCH.decode(line)):
                return self._dismiss(ward)
        if not data:
            self._dismiss(ward)

    def _start(self, ward: Ward, launch: Launch) -> bool:
        try:
            if not self._joined:
                self._broker, self._joined = entry.join(launch.ticket), True
            ward.start(self._server, launch, self._broker)
            for listener in self._broker.take_over() if self._broker else ():
                self._poll.register(listener, select.POLLIN)
        except OSError as error:
            with contextlib.suppress(BrokenPipeError):  # the daemon gave up on it
                os.write(ward.fds[0], f"{type(error).__name__}: {error}\n".encode(errors="replace"))
            ward.tell(b"126")
        return ward.running

    def _dismiss(self, ward: Ward) -> None:
        self._poll.unregister(ward.connection)
        self._dying.append(self._wards.pop(ward.connection))

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for ward in *self._wards.values(), *self._dying:
                    if ward.running and ward.pid == ended[0]:
                        ward.running = False
                        ward.tell(b"%d" % os.waitstatus_to_exitcode(ended[1]))

    def _sweep(self, census: Census) -> None:
        for ward in [ward for ward in self._dying if not ward.kill(census)]:
            self._reap()
            self._dying.remove(ward)
            ward.close()

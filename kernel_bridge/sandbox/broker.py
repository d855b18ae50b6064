"""Landlock has no rule for a file's mode, owner or times, so the warden changes them for cells, where they may write.

It acts on the very file that it has checked, so a path that is swapped meanwhile gains nothing.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import re
import signal
import socket
import struct
from collections.abc import Mapping

from reprise.kernel_bridge.sandbox import linux, seccomp

# The arguments of each call. A `link` is a path whose last part is not followed.
CALLS = {
    "chmod": "path mode",
    "fchmod": "fd mode",
    "fchmodat": "fd path mode",
    "fchmodat2": "fd path mode flags",
    "chown": "path user group",
    "fchown": "fd user group",
    "lchown": "link user group",
    "fchownat": "fd path user group flags",
    "utimensat": "fd path times flags",
}
RECEIVE, REQUEST = 0xC0502100, struct.Struct("QI4xi12x6Q")  # id, thread, call, arguments
SEND, RESPONSE = 0xC0182101, struct.Struct("Q8xi4x")  # id, error
AT_FDCWD, AT_SYMLINK_NOFOLLOW, AT_EMPTY_PATH = -100, 0x100, 0x1000
PATH_BYTES, TIMES_BYTES = 4096, 32
CALLERS_OWN = re.compile(rb"^/(proc/(thread-)?self|dev(?=/fd/))/")
DEVICE = re.compile(r"/dev/(?!shm/)")  # writable to cells, but the whole machine's


class Broker:
    """Made before the fork. The child hands over its seccomp listener, and the warden answers on it."""

    def __init__(self, rules: Mapping[str, int]) -> None:
        self._writable = [path for path, rights in rules.items() if rights & linux.WRITE_FILE]
        self._wardens_end, self.childs_end = socket.socketpair()

    def hand_over(self, listener: int) -> None:
        with self.childs_end:
            socket.send_fds(self.childs_end, [b"."], [listener])
        os.close(listener)

    def take_over(self) -> list[int]:
        """The listener, unless the child has failed."""
        self.childs_end.close()
        with self._wardens_end:
            return socket.recv_fds(self._wardens_end, 1, 1)[1]

    def answer(self, listener: int) -> None:
        """Call when the listener is readable."""
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])  # Python does not retry an interrupted ioctl
        with contextlib.suppress(FileNotFoundError):  # a signal to the caller has called the request off
            request, thread, number, *values = REQUEST.unpack(fcntl.ioctl(listener, RECEIVE, bytes(REQUEST.size)))
            names, failure = CALLS[seccomp.numbers(CALLS)[number]].split(), 0
            try:
                self._change(thread, dict(zip(names, values, strict=False)))
            except OSError as error:
                failure = error.errno or errno.EIO
            fcntl.ioctl(listener, SEND, RESPONSE.pack(request, -failure))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def _change(self, thread: int, given: dict[str, int]) -> None:
        fd = _open(thread, given)
        try:
            place = os.readlink(held := f"/proc/self/fd/{fd}")
            if not self._may_write(place) or (DEVICE.match(place) and "times" not in given):
                raise OSError(errno.EPERM, place)
            if "mode" in given:
                linux.call("chmod", held.encode(), given["mode"])
            elif "user" in given:
                linux.call("chown", held.encode(), given["user"], given["group"])
            else:
                times = given["times"] and _read(thread, given["times"], TIMES_BYTES).ljust(TIMES_BYTES, b"\0")
                linux.call("utimensat", AT_FDCWD, held.encode(), times, 0)
        finally:
            os.close(fd)

    def _may_write(self, place: str) -> bool:
        nameless = not place.startswith("/") or place.startswith("/memfd:")  # a pipe, a socket or memory
        return nameless or any(os.path.commonpath([place, root]) == root for root in self._writable)


def _open(thread: int, given: dict[str, int]) -> int:
    """The file that a call names, as its caller sees it."""
    fd, flags = ctypes.c_int(given.get("fd", AT_FDCWD)).value, given.get("flags", 0)
    address, caller = given.get("path") or given.get("link"), b"/proc/%d/" % thread
    path = _read(thread, address, PATH_BYTES).partition(b"\0")[0] if address else b""
    start = caller + (b"cwd" if fd == AT_FDCWD else b"fd/%d" % fd)
    if not address or (not path and flags & AT_EMPTY_PATH):
        return os.open(start, os.O_PATH)
    no_follow = os.O_NOFOLLOW if "link" in given or flags & AT_SYMLINK_NOFOLLOW else 0
    return os.open(path and os.path.join(start, CALLERS_OWN.sub(caller, path)), os.O_PATH | no_follow)


def _read(thread: int, address: int, size: int) -> bytes:
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, ctypes.c_long(address).value)

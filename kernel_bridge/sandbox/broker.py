"""Changes a file's mode, owner or times for cells, where they may write. Landlock has no rule for these.

The broker runs in the process supervisor. It acts on the very file that it has checked, so a path
that is swapped meanwhile gains nothing.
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

# The two ioctls of a seccomp listener, and what each carries.
RECEIVE = 0xC0502100
REQUEST = struct.Struct("QI4xi12x6Q")  # id, thread, call, arguments
SEND = 0xC0182101
RESPONSE = struct.Struct("Q8xi4x")  # id, error

AT_FDCWD = -100
AT_SYMLINK_NOFOLLOW = 0x100
AT_EMPTY_PATH = 0x1000
PATH_BYTES = 4096
TIMES_BYTES = 32
HAND_OVER_S = 60
CALLERS_OWN = re.compile(rb"^/(proc/(thread-)?self|dev(?=/fd/))/")
DEVICE = re.compile(r"/dev/(?!shm/)")  # writable to cells, but the whole machine's


class Broker:
    """Answers the calls that seccomp holds back.

    It is made before the fork. The supervised process hands over its seccomp listener, and the
    process supervisor answers on it.
    """

    def __init__(self, rules: Mapping[str, int]) -> None:
        self._writable = [path for path, rights in rules.items() if rights & linux.WRITE_FILE]
        self._supervisors_end, self.childs_end = socket.socketpair()

    def hand_over(self, listener: int) -> None:
        """Send the listener to the process supervisor. Call in the supervised process."""
        with self.childs_end:
            socket.send_fds(self.childs_end, [b"."], [listener])
        os.close(listener)

    def take_over(self) -> list[int]:
        """The listener, or none if the child has failed. A child that is too late fails in `hand_over`."""
        self.childs_end.close()
        with self._supervisors_end as link:
            link.settimeout(HAND_OVER_S)
            try:
                _, listeners, _, _ = socket.recv_fds(link, 1, 1)
            except TimeoutError:
                return []
        return listeners

    def answer(self, listener: int) -> None:
        """Answer one request. Call when the listener is readable."""
        # Python does not retry an interrupted ioctl.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
        # The request is gone if a signal to the caller has called it off.
        with contextlib.suppress(FileNotFoundError):
            request = fcntl.ioctl(listener, RECEIVE, bytes(REQUEST.size))
            request_id, thread, number, *values = REQUEST.unpack(request)
            failure = self._perform(thread, number, values)
            fcntl.ioctl(listener, SEND, RESPONSE.pack(request_id, -failure))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])

    def _perform(self, thread: int, number: int, values: list[int]) -> int:
        """Make a call on a thread's behalf. Returns its errno, or 0."""
        call = seccomp.numbers(CALLS)[number]
        names = CALLS[call].split()
        arguments = dict(zip(names, values, strict=False))
        try:
            fd = _open(thread, arguments)
            try:
                self._change(fd, thread, arguments)
            finally:
                os.close(fd)
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def _change(self, fd: int, thread: int, arguments: dict[str, int]) -> None:
        held = f"/proc/self/fd/{fd}"
        place = os.readlink(held)
        if not self._may_write(place):
            raise OSError(errno.EPERM, place)
        if DEVICE.match(place) and "times" not in arguments:
            raise OSError(errno.EPERM, place)
        if "mode" in arguments:
            linux.call("chmod", held.encode(), arguments["mode"])
        elif "user" in arguments:
            linux.call("chown", held.encode(), arguments["user"], arguments["group"])
        else:
            times = _read_times(thread, arguments["times"])
            linux.call("utimensat", AT_FDCWD, held.encode(), times, 0)

    def _may_write(self, place: str) -> bool:
        if not place.startswith("/") or place.startswith("/memfd:"):
            return True  # a pipe, a socket or memory
        return any(os.path.commonpath([place, root]) == root for root in self._writable)


def _open(thread: int, arguments: dict[str, int]) -> int:
    """Open the file that a call names, as its caller sees it."""
    caller = b"/proc/%d/" % thread
    fd = ctypes.c_int(arguments.get("fd", AT_FDCWD)).value
    start = caller + b"cwd"
    if fd != AT_FDCWD:
        start = caller + b"fd/%d" % fd

    address = arguments.get("path") or arguments.get("link")
    if not address:
        return os.open(start, os.O_PATH)
    path = _read(thread, address, PATH_BYTES).partition(b"\0")[0]
    flags = arguments.get("flags", 0)
    if not path:
        if flags & AT_EMPTY_PATH:
            return os.open(start, os.O_PATH)
        raise OSError(errno.ENOENT, "the path is empty")

    open_flags = os.O_PATH
    if "link" in arguments or flags & AT_SYMLINK_NOFOLLOW:
        open_flags |= os.O_NOFOLLOW
    path = CALLERS_OWN.sub(caller, path)
    return os.open(os.path.join(start, path), open_flags)


def _read_times(thread: int, address: int) -> bytes | int:
    """The times that a caller asks for, or a null pointer, which means now."""
    if not address:
        return 0
    return _read(thread, address, TIMES_BYTES).ljust(TIMES_BYTES, b"\0")


def _read(thread: int, address: int, size: int) -> bytes:
    """Read from a caller's memory."""
    offset = ctypes.c_long(address).value
    with open(f"/proc/{thread}/mem", "rb", buffering=0) as memory:
        return os.pread(memory.fileno(), size, offset)

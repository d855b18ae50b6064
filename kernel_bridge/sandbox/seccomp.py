"""The system call filter that closes what Landlock leaves open."""

import ctypes
import errno
import os
import socket
import struct
from collections.abc import Iterable

from reprise.kernel_bridge.sandbox import linux

MACHINES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # with their audit ids
# A call's number on each machine, or None where it does not exist.
NUMBERS = {
    "seccomp": (317, 277),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "prlimit": (302, 261),
    "keyctl": (250, 219),
    "io_uring_setup": (425, 425),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
}
# An extended attribute can be an access list. Programs cope with a file system that has none.
XATTR_CALLS = [name for name in NUMBERS if "xattr" in name]
UNSUPPORTED = (*XATTR_CALLS, "utime", "utimes", "futimesat")
X32_CALLS = 0x40000000
SOCKET_KIND_MASK = 0xF

# The operation and the flags of seccomp(2).
SET_MODE_FILTER = 1
NEW_LISTENER = 1 << 3
WAIT_KILLABLE = 1 << 5

# Classic BPF's instructions, from linux/bpf_common.h.
INSTRUCTION = struct.Struct("HBBI")  # code, steps to skip if true, steps to skip if false, value
LOAD = 0x20
AND = 0x54
IF_EQUAL = 0x15
IF_AT_LEAST = 0x35
RETURN = 0x06

# seccomp's verdicts, and the offsets of what a filter can load, from linux/seccomp.h.
ALLOW = 0x7FFF0000
NOTIFY = 0x7FC00000
FAIL = 0x50000
CALL = 0
MACHINE = 4
FIRST_ARGUMENT = 16
SECOND_ARGUMENT = 24


def numbers(names: Iterable[str]) -> dict[int, str]:
    """Those of the calls that this machine has, by number."""
    column = list(MACHINES).index(os.uname().machine)
    found = {}
    for name in names:
        number = NUMBERS[name][column]
        if number is not None:
            found[number] = name
    return found


def install(program: bytes) -> int:
    """Filter this thread and its descendants. Returns the listener, on which brokered calls await an answer."""
    (seccomp,) = numbers(["seccomp"])
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", _length(program), ctypes.addressof(buffer))
    flags = NEW_LISTENER | WAIT_KILLABLE
    try:
        return linux.call("syscall", seccomp, SET_MODE_FILTER, flags, header)
    except OSError as error:  # a process can have only one listener, and some containers hold it
        message = f"The Landlock sandbox cannot filter calls here ({error.strerror}). Use bubblewrap."
        raise OSError(message) from error


def program(*, network: bool, unix_paths: bool, brokered: Iterable[str]) -> bytes:
    """The filter. `unix_paths` says that Landlock itself guards Unix sockets."""
    verdicts = {
        "socket": _socket_verdict(network, unix_paths),
        "socketpair": _socketpair_verdict(unix_paths),
        "prlimit": _prlimit_verdict(),
        "io_uring_setup": _deny(),
        "keyctl": _deny(),
    }
    for name in UNSUPPORTED:
        verdicts[name] = _fail(errno.EOPNOTSUPP)
    for name in brokered:
        verdicts[name] = _step(RETURN, NOTIFY)

    native = _step(LOAD, CALL)
    native += _when(X32_CALLS, _deny(), IF_AT_LEAST)
    for number, name in numbers(verdicts).items():
        native += _when(number, verdicts[name])
    native += _allow()
    machine = MACHINES[os.uname().machine]
    return _step(LOAD, MACHINE) + _when(machine, native) + _deny()


def _socket_verdict(network: bool, unix_paths: bool) -> bytes:
    steps = _step(LOAD, FIRST_ARGUMENT)
    steps += _when(socket.AF_UNIX, _allow() if unix_paths else _deny())
    if network:
        for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK):
            steps += _when(family, _allow())
    return steps + _fail(errno.ENETUNREACH)


def _socketpair_verdict(unix_paths: bool) -> bytes:
    if unix_paths:
        return _allow()
    # One of a datagram pair can still be aimed at any path. The other kinds stay with their twin.
    steps = _step(LOAD, SECOND_ARGUMENT)
    steps += _step(AND, SOCKET_KIND_MASK)
    steps += _when(socket.SOCK_STREAM, _allow())
    steps += _when(socket.SOCK_SEQPACKET, _allow())
    return steps + _deny()


def _prlimit_verdict() -> bytes:
    """Allow only a process's own limits, which are those of pid 0. A limit can kill another process."""
    return _step(LOAD, FIRST_ARGUMENT) + _when(0, _allow()) + _deny()


def _step(code: int, value: int, skip_if_false: int = 0) -> bytes:
    return INSTRUCTION.pack(code, 0, skip_if_false, value)


def _length(steps: bytes) -> int:
    return len(steps) // INSTRUCTION.size


def _when(value: int, then: bytes, test: int = IF_EQUAL) -> bytes:
    """Run `then` if what was loaded passes the test against `value`, and skip it otherwise."""
    return _step(test, value, _length(then)) + then


def _allow() -> bytes:
    return _step(RETURN, ALLOW)


def _deny() -> bytes:
    return _fail(errno.EPERM)


def _fail(number: int) -> bytes:
    return _step(RETURN, FAIL | number)

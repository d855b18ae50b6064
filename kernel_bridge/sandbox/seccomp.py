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
# fmt: off
NUMBERS = {
    "seccomp": (317, 277), "socket": (41, 198), "socketpair": (53, 199), "prlimit": (302, 261),
    "keyctl": (250, 219), "io_uring_setup": (425, 425),
    "chmod": (90, None), "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452),
    "chown": (92, None), "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54),
    "utime": (132, None), "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88),
    "setxattr": (188, 5), "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463),
    "removexattr": (197, 14), "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
}
# fmt: on
# An extended attribute can be an access list. Programs cope with a file system that has none.
UNSUPPORTED = (*(name for name in NUMBERS if "xattr" in name), "utime", "utimes", "futimesat")
X32_CALLS = 0x40000000
SET_MODE_FILTER, NEW_LISTENER, WAIT_KILLABLE = 1, 1 << 3, 1 << 5

# Classic BPF's instructions and seccomp's verdicts, from linux/bpf_common.h and linux/seccomp.h.
LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
ALLOW, NOTIFY, FAIL = 0x7FFF0000, 0x7FC00000, 0x50000


def numbers(names: Iterable[str]) -> dict[int, str]:
    """Those of the calls that this machine has, by number."""
    column = list(MACHINES).index(os.uname().machine)
    return {number: name for name in names if (number := NUMBERS[name][column])}


def install(program: bytes) -> int:
    """Filter this thread and its descendants. Gives the listener, on which brokered calls await an answer."""
    (seccomp,) = numbers(["seccomp"])
    buffer = ctypes.create_string_buffer(program)
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    try:
        return linux.call("syscall", seccomp, SET_MODE_FILTER, NEW_LISTENER | WAIT_KILLABLE, header)
    except OSError as error:  # a process can have only one listener, and some containers hold it
        raise OSError(f"The Landlock sandbox cannot filter calls here ({error.strerror}). Use bubblewrap.") from error


def program(*, network: bool, unix_paths: bool, brokered: Iterable[str]) -> bytes:
    allow, deny = _step(RETURN, ALLOW), _fail(errno.EPERM)
    load_call, load_machine, load_first, load_second = (_step(LOAD, offset) for offset in (0, 4, 16, 24))
    families = _when(socket.AF_UNIX, allow if unix_paths else deny)
    for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ():
        families += _when(family, allow)
    # One of a datagram pair can still be aimed at any path. The other kinds stay with their twin.
    kinds = _when(socket.SOCK_STREAM, allow) + _when(socket.SOCK_SEQPACKET, allow) + deny
    verdicts = {
        "socket": load_first + families + _fail(errno.ENETUNREACH),
        "socketpair": allow if unix_paths else load_second + _step(AND, 0xF) + kinds,
        "prlimit": load_first + _when(0, allow) + deny,  # a limit can kill another process
        **dict.fromkeys(("io_uring_setup", "keyctl"), deny),
        **dict.fromkeys(UNSUPPORTED, _fail(errno.EOPNOTSUPP)),
        **dict.fromkeys(brokered, _step(RETURN, NOTIFY)),
    }
    calls = b"".join(_when(number, verdicts[name]) for number, name in numbers(verdicts).items())
    native = load_call + _when(X32_CALLS, deny, IF_AT_LEAST) + calls + allow
    return load_machine + _when(MACHINES[os.uname().machine], native) + deny


def _step(code: int, value: int, skip_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", code, 0, skip_if_false, value)


def _when(value: int, then: bytes, test: int = IF_EQUAL) -> bytes:
    return _step(test, value, len(then) // 8) + then


def _fail(number: int) -> bytes:
    return _step(RETURN, FAIL | number)

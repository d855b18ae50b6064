"""The system calls for which Python 3.11 has no wrapper: namespaces, capabilities, Landlock and seccomp."""

import ctypes
import errno
import os
import socket
import stat
import struct
from collections.abc import Mapping

libc = ctypes.CDLL(None, use_errno=True)

# Landlock's rights, from linux/landlock.h.
EXECUTE, WRITE_FILE, READ_FILE, READ_DIR = 1, 2, 4, 8
REFER, TRUNCATE, IOCTL_DEV, RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 15, 1 << 16
READ, WRITE = EXECUTE | READ_FILE | READ_DIR, RESOLVE_UNIX - 1
FILE_RIGHTS = EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE | IOCTL_DEV | RESOLVE_UNIX
SCOPE_ABSTRACT_SOCKETS, SCOPE_SIGNALS = 1, 2
SCOPES_ABI, UNIX_PATHS_ABI = 6, 9

# Machine: its audit id, then the numbers of socket, socketpair, keyctl and prlimit.
MACHINES = {"x86_64": (0xC000003E, 41, 53, 250, 302), "aarch64": (0xC00000B7, 198, 199, 219, 261)}
IO_URING_SETUP, CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 425, 444, 445, 446
PR_SET_PDEATHSIG, PR_SET_SECCOMP, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
DAC_OVERRIDE, FOWNER = 1 << 1, 1 << 3  # capabilities: to ignore a file's mode, and to act as its owner


def call(function: str, *arguments: int | bytes) -> int:
    result: int = getattr(libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def drop_privileges(keep: int = 0) -> None:
    """With no_new_privs set, not even root regains a capability by running a program."""
    call("prctl", PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("capset", struct.pack("Ii", 0x20080522, 0), struct.pack("6I", keep, keep, 0, 0, 0, 0))


def landlock_abi() -> int:
    try:
        return call("syscall", CREATE_RULESET, 0, 0, 1)
    except OSError:  # not built, not enabled, or barred by a container
        return 0


def restrict(handled: int, rules: Mapping[str, int], scopes: int) -> None:
    """Deny the `handled` rights to this thread and its descendants, except beneath the paths in `rules`."""
    ruleset = call("syscall", CREATE_RULESET, struct.pack("QQQ", handled, 0, scopes), 24, 0)
    for path, rights in rules.items():
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):  # out of reach, so there is nothing to grant
            continue
        if granted := rights & handled & (handled if stat.S_ISDIR(os.fstat(fd).st_mode) else FILE_RIGHTS):
            call("syscall", ADD_RULE, ruleset, 1, struct.pack("=Qi", granted, fd), 0)
        os.close(fd)
    call("syscall", RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def filter_sockets(*, network: bool, unix_paths: bool) -> None:
    """Close what Landlock leaves open: protocols other than TCP, io_uring, keyrings and, on old kernels, Unix paths."""
    machine, socket_call, socketpair, keyctl, prlimit = MACHINES[os.uname().machine]

    def step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
        return struct.pack("HBBI", code, skip_if_true, skip_if_false, value)

    def when(value: int, then: bytes, test: int = 0x15) -> bytes:
        return step(test, value, 0, len(then) // 8) + then

    def fail(number: int) -> bytes:
        return step(0x06, 0x50000 | number)

    allow, deny, at_least = step(0x06, 0x7FFF0000), fail(errno.EPERM), 0x35
    load_call, load_machine, load_first, load_type = (step(0x20, offset) for offset in (0, 4, 16, 24))
    # One of a datagram pair can still be aimed at any path. The other kinds stay with their twin.
    pairs = load_type + step(0x54, 0xF) + when(socket.SOCK_STREAM, allow) + when(socket.SOCK_SEQPACKET, allow) + deny
    families = load_first + when(socket.AF_UNIX, allow if unix_paths else deny)
    for family in (socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK) if network else ():
        families += when(family, allow)
    families += fail(errno.ENETUNREACH)
    calls = load_call + when(0x40000000, deny, at_least)  # x32 has its own numbers
    calls += when(socket_call, families) + when(socketpair, allow if unix_paths else pairs)
    calls += when(prlimit, load_first + when(0, allow) + deny)  # a limit can kill another process
    calls += when(IO_URING_SETUP, deny) + when(keyctl, deny) + allow
    program = load_machine + when(machine, calls) + deny
    buffer = ctypes.create_string_buffer(program)
    call("prctl", PR_SET_SECCOMP, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)), 0, 0)

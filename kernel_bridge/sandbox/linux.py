"""The system calls for which Python 3.11 has no wrapper: namespaces, capabilities and Landlock."""

import ctypes
import os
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

CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38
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

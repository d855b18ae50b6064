"""The policy as Landlock rules. They can only grant, so hiding a path means granting each of its siblings."""

import os
import sys
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.sandbox import broker, linux, seccomp
from reprise.kernel_bridge.sandbox.policy import Policy, within

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")


def unusable() -> str:
    if sys.platform != "linux" or os.uname().machine not in seccomp.MACHINES:
        return "needs Linux on x86-64 or ARM64"
    if (abi := linux.landlock_abi()) < linux.SCOPES_ABI:
        return "needs Linux 6.12 or later" if abi else "is not enabled in this kernel"
    if PTRACE_SCOPE.exists() and int(PTRACE_SCOPE.read_text()) > 1:  # the broker reads paths from cells' memory
        return "needs kernel.yama.ptrace_scope to be 0 or 1"
    return ""


def call_filter(policy: Policy) -> bytes:
    unix_paths = linux.landlock_abi() >= linux.UNIX_PATHS_ABI
    return seccomp.program(network=policy.rights.allow_net, unix_paths=unix_paths, brokered=broker.CALLS)


def rules(policy: Policy) -> dict[str, int]:
    # Semaphores live in /dev/shm. It is the host's, so cells may at least not list it.
    granted = {"/proc": linux.READ, "/dev/shm": linux.WRITE & ~linux.READ_DIR}
    if policy.other_owner:  # file modes are all that guards other users' memory there
        del granted["/dev/shm"]
    granted |= dict.fromkeys((*DEVICES, *policy.devices), linux.WRITE)
    hidden, writable = policy.having("none"), policy.having("write")
    for path in (*hidden, *policy.readable):
        for root in (*writable, "/dev/shm"):
            if within(path, root):
                raise RepriseError(f"it cannot guard {path} inside the writable {root}; move it elsewhere")

    def grant_reading(path: str) -> None:
        below = [secret for secret in hidden if within(secret, path)]
        if not below:
            granted[path] = granted.get(path, 0) | linux.READ
        elif path not in below and os.access(path, os.R_OK):
            if not any(within(folder, path) for folder in (*policy.private, policy.home, policy.rights.workspace)):
                granted[path] = linux.READ_DIR
            for entry in os.scandir(path):
                if not entry.is_symlink():
                    grant_reading(entry.path)

    for path in policy.having("read"):
        grant_reading(path)
    for path in writable:
        sockets = path == policy.scratch or path in policy.rights.allow_write
        granted[path] = linux.WRITE | (linux.RESOLVE_UNIX if sockets else 0)
    return granted

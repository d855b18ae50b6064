"""The policy as Landlock rules. They can only grant, so hiding a path means granting each of its siblings."""

import os
import sys

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.sandbox import linux
from reprise.kernel_bridge.sandbox.policy import Policy, within

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")


def unusable() -> str:
    if sys.platform != "linux" or os.uname().machine not in linux.MACHINES:
        return "needs Linux on x86-64 or ARM64"
    if (abi := linux.landlock_abi()) < linux.SCOPES_ABI:
        return "needs Linux 6.12 or later" if abi else "is not enabled in this kernel"
    return ""


def rules(policy: Policy) -> dict[str, int]:
    # Semaphores live in /dev/shm. It is the host's, so cells may at least not list it.
    granted = {"/proc": linux.READ, "/dev/shm": linux.WRITE & ~linux.READ_DIR}
    if policy.other_owner:  # file modes are all that guards other users' memory there
        del granted["/dev/shm"]
    granted |= dict.fromkeys((*DEVICES, *policy.devices), linux.WRITE)
    hidden = [path for path, access in policy.paths.items() if access == "none"]
    writable = [path for path, access in policy.paths.items() if access == "write"]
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

    for path, access in policy.paths.items():
        if access == "read":
            grant_reading(path)
    for path in writable:
        sockets = path == policy.scratch or path in policy.rights.allow_write
        granted[path] = linux.WRITE | (linux.RESOLVE_UNIX if sockets else 0)
    return granted

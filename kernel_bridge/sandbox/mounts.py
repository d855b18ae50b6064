"""The policy as bubblewrap's mounts."""

import os
from collections.abc import Sequence
from pathlib import Path

from reprise.kernel_bridge.sandbox import linux
from reprise.kernel_bridge.sandbox.policy import Policy, within


def options(policy: Policy, locked: Sequence[Path]) -> list[str]:
    def inside(path: str) -> str:
        """A stand-in, and all that is in it, is mounted where the workspace was."""
        moved = within(path, policy.workspace)
        return policy.rights.workspace + path.removeprefix(policy.workspace) if moved else path

    mounts: dict[str, tuple[str, ...]] = {"/proc": ("--proc",), "/dev": ("--dev",), "/tmp": ("--tmpfs",)}
    mounts |= {device: ("--dev-bind", device) for device in policy.devices}
    shown = {path: access for path, access in policy.paths.items() if access != "none"}
    sealed = ["/"]
    for path in policy.having("none"):
        if policy.access(os.path.dirname(path)) != "none" and os.path.exists(path):
            mounts[path] = ("--tmpfs",) if os.path.isdir(path) else ("--ro-bind", os.devnull)
    for path in map(inside, shown):
        # A write beside the workspace must fail, not vanish into the private /tmp.
        if within(path, "/tmp") and path.count("/") > 2 and policy.access("/tmp") == "none":
            mounts.setdefault("/".join(path.split("/")[:3]), ("--tmpfs",))
    mounts |= {inside(path): ("--bind" if access == "write" else "--ro-bind", path) for path, access in shown.items()}
    for fixed in (*locked, *map(Path, policy.private)):
        # A mount point cannot be renamed, so no folder above can be swapped for another.
        for folder in map(str, fixed.parents):
            if policy.access(folder) == "write" and os.path.isdir(folder):
                mounts.setdefault(inside(folder), ("--bind", folder))
    mounts |= {inside(str(path)): ("--ro-bind", str(path)) for path in locked if policy.access(str(path)) == "write"}
    sealed += [path for path, how in mounts.items() if how == ("--tmpfs",) and path != "/tmp"]
    for link, target in policy.links.items():
        above = max((path for path in mounts if within(link, path)), key=len, default="")
        if not above or mounts[above] == ("--tmpfs",):
            mounts[link] = ("--symlink", target)

    result = [] if policy.rights.allow_net else ["--unshare-net"]
    result += [word for path in sorted(mounts) for word in (*mounts[path], path)]
    return result + [word for path in sealed if path != "/" or "/" not in shown for word in ("--remount-ro", path)]


def socket_rules(policy: Policy) -> dict[str, int]:
    """Landlock rules that leave the files to the mounts, and let cells reach only sockets that are theirs."""
    theirs = (policy.scratch, *(() if policy.rights.read_only else policy.rights.allow_write))
    return {"/": linux.REFER} | dict.fromkeys(theirs, linux.REFER | linux.RESOLVE_UNIX)

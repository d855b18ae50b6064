"""Entering a sandbox after the fork. The fork parent imports this, so it stays light.

A forked process keeps its parent's memory and descriptors: start the fork parent with no secret in its environment,
and close what a cell must not hold before `confine`.
"""

import contextlib
import ctypes
import fcntl
import os
from pathlib import Path

import msgspec

from reprise.kernel_bridge.sandbox import linux, seccomp
from reprise.kernel_bridge.sandbox.broker import Broker

NS_GET_USERNS, CLONE_NEWUTS = 0xB701, 0x04000000


class Ticket(msgspec.Struct, frozen=True):
    """All that a forked process needs to enter one sandbox."""

    backend: str = "off"
    workspace: str = "/"
    network: bool = False
    other_owner: bool = False  # root works on another user's files
    holder: int = 0  # bubblewrap: the process that holds the namespaces
    holder_mounts: int = 0  # the inode of its mount namespace, in case the pid is reused
    abi: int = 0  # of Landlock
    rules: dict[str, int] = {}  # path: Landlock rights
    call_filter: bytes = b""  # Landlock: the seccomp program
    profile: str = ""  # Seatbelt
    folders: tuple[str, ...] = ()
    links: dict[str, str] = {}  # link in the cells' home: its target, or "" to remove it
    files: dict[str, str] = {}  # file in the cells' home: its first content

    @property
    def capabilities(self) -> int:
        return (linux.DAC_OVERRIDE | linux.FOWNER) * self.other_owner  # neither overrides a mount or Landlock


def join(ticket: Ticket) -> Broker | None:
    """Call in the single-threaded warden, before it forks. Under Landlock it then has one child, and is its broker.

    The warden keeps the host's /proc, files and pids, and cells cannot signal it. Under bubblewrap it can start no
    thread afterwards, and orphans go to the sandbox's init even if the warden is a subreaper: so to end everything,
    kill what is `marked`, until none is left.
    """
    if ticket.backend == "bubblewrap":
        mounts, pids = _namespaces(ticket, "mnt", "pid")
        # Unprivileged bwrap nests two user namespaces, and only the outer one has power over the mounts.
        _enter(fcntl.ioctl(mounts, NS_GET_USERNS), pids)
        os.close(mounts)
    elif ticket.backend == "landlock":
        linux.drop_privileges(ticket.capabilities)  # the broker must be able to do no more than a cell
        return Broker(ticket.rules)
    return None


def new_mark() -> int:
    """After `join` under bubblewrap: mark the warden's next child and all its descendants, orphans included.

    The mark is a namespace. Keep the descriptor open while the mark is in use, or its inode number would be reused.
    """
    linux.call("unshare", CLONE_NEWUTS)
    return os.open("/proc/self/ns/uts", os.O_RDONLY)


def marked() -> dict[int, list[int]]:
    """The host pids of all other live processes, by the inode number of their mark."""
    found: dict[int, list[int]] = {}
    for pid in set(map(int, filter(str.isdigit, os.listdir("/proc")))) - {os.getpid()}:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):  # gone, or not ours
            found.setdefault(int(os.readlink(f"/proc/{pid}/ns/uts").strip("uts:[]")), []).append(pid)
    return found


def confine(ticket: Ticket, broker: Broker | None) -> None:
    """Call in the warden's child, before any thread or untrusted code. It ends in the workspace.

    The child must also lead its own session (`os.setsid`), or it could reach the terminal and the warden's group.
    It must inherit its listening sockets: below ABI 9, Landlock lets it make no Unix socket but a socketpair.
    """
    unix_paths = linux.RESOLVE_UNIX if ticket.abi >= linux.UNIX_PATHS_ABI else 0
    if ticket.backend == "bubblewrap":
        *namespaces, user = _namespaces(ticket, "mnt", "ipc", *([] if ticket.network else ["net"]), "user")
        if os.path.samestat(os.fstat(user), os.stat("/proc/self/ns/user")):
            os.close(user)
        else:
            namespaces.append(user)
        _enter(*namespaces)
        linux.drop_privileges(ticket.capabilities)
        # Mounts stop neither connect() to a socket in a visible folder nor, on a shared network, an abstract one.
        if unix_paths or (ticket.network and ticket.abi >= linux.SCOPES_ABI):
            scopes = linux.SCOPE_ABSTRACT_SOCKETS if ticket.network else 0
            linux.restrict(linux.REFER | unix_paths, ticket.rules, scopes)
    elif ticket.backend == "landlock":
        linux.drop_privileges(ticket.capabilities & ~linux.FOWNER)  # only the broker acts as an owner
        linux.restrict(linux.WRITE | unix_paths, ticket.rules, linux.SCOPE_ABSTRACT_SOCKETS | linux.SCOPE_SIGNALS)
        assert broker
        broker.hand_over(seccomp.install(ticket.call_filter))
    elif ticket.backend == "seatbelt":
        error = ctypes.c_char_p()
        if linux.libc.sandbox_init(ticket.profile.encode(), ctypes.c_uint64(0), ctypes.byref(error)):
            raise OSError(f"sandbox_init: {error.value!r}")
    _furnish(ticket)
    os.chdir(ticket.workspace)


def join_network(ticket: Ticket) -> None:
    """Enter a bubblewrap sandbox's network and nothing else of it. Call with a single thread."""
    (network,) = _namespaces(ticket, "net")
    _enter(fcntl.ioctl(network, NS_GET_USERNS), network)


def _namespaces(ticket: Ticket, *kinds: str) -> list[int]:
    fds = [os.open(f"/proc/{ticket.holder}/ns/{kind}", os.O_RDONLY) for kind in kinds]
    if os.stat(f"/proc/{ticket.holder}/ns/mnt").st_ino != ticket.holder_mounts:
        raise ProcessLookupError("the sandbox has closed")
    return fds


def _enter(*namespaces: int) -> None:
    for fd in namespaces:
        linux.call("setns", fd, 0)
        os.close(fd)


def _furnish(ticket: Ticket) -> None:
    """Done from inside, as earlier cells may have left symlinks in scratch for the host to trip over."""
    for folder in ticket.folders:
        os.makedirs(folder, exist_ok=True)
    for name, target in ticket.links.items():
        link = Path(name)
        with contextlib.suppress(FileExistsError, FileNotFoundError):  # a sibling kernel or a cell came first
            if target:
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(target)
            elif link.is_symlink():
                link.unlink()
    for name, content in ticket.files.items():
        with contextlib.suppress(FileExistsError), open(name, "x", encoding="utf-8") as file:
            file.write(content)

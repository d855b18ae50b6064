"""The one policy that every back end enforces: which paths a cell may read or write."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from reprise.events.errors import UsageError
from reprise.events.values import Rights
from reprise.kernel_bridge.sandbox import repository, toolchains

Access = Literal["none", "read", "write"]

# fmt: off
SYSTEM = (
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store", "/snap",
    "/var/lib/dpkg", "/var/lib/texmf", "/var/cache/fontconfig", "/etc/resolv.conf",
    *(("/System", "/Library", "/Applications", "/private/var/db", "/var/select") if sys.platform == "darwin" else ()),
)
# fmt: on
ROOT_SECRETS = ("/etc/shadow*", "/etc/gshadow*", "/etc/ssh/*_key", "/etc/ssl/private")  # root owns them
SETTINGS, SETTINGS_DEPTH = ("/etc", "/opt", "/usr/local/etc"), 4  # where services keep private files
GPU_DEVICES = ("/dev/nvidia*", "/dev/dri", "/dev/kfd", "/dev/dxg", "/dev/accel")
MAX_SYMLINKS = 40


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def matches(patterns: Iterable[str]) -> list[str]:
    return [path for pattern in patterns for path in glob.glob(pattern)]


def resolve(path: str | Path) -> tuple[str, dict[str, str]]:
    """The real path, and the symlinks on the way to it."""
    real, links, pending, followed = "", {}, str(path).split("/")[::-1], 0
    while pending:
        part = pending.pop()
        if part == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            if followed < MAX_SYMLINKS and os.path.islink(step := f"{real}/{part}"):
                links[step] = target = os.readlink(step)
                pending += target.split("/")[::-1]
                real, followed = "" if target.startswith("/") else real, followed + 1
            else:
                real += f"/{part}"
    return real or "/", links


def find_program(name: str, environ: Mapping[str, str], writable: Sequence[str] = ()) -> str | None:
    """Look on the user's PATH, but not where a cell could have planted the program."""
    for folder in environ.get("PATH", os.defpath).split(os.pathsep):
        if folder.startswith("/") and (program := shutil.which(name, path=folder)):
            real, links = resolve(program)
            if not any(within(step, root) for step in (real, *links) for root in writable):
                return program
    return None


def _owned_by_another(path: str) -> bool:
    """An archive that root unpacks into a folder of its own leaves only the entries to another user."""
    entries = Path(path).iterdir() if os.path.isdir(path) and os.access(path, os.R_OK) else ()
    return any(os.path.lexists(entry) and os.lstat(entry).st_uid for entry in (path, *entries))


def _private_to_others(folder: str, depth: int) -> Iterator[str]:
    """What only its mode keeps from a root that has no capability."""
    for entry in os.scandir(folder) if depth and os.path.isdir(folder) else ():
        found = entry.stat(follow_symlinks=False)
        if found.st_uid and not found.st_mode & (0o004 if found.st_gid else 0o040):
            yield entry.path
        elif entry.is_dir(follow_symlinks=False):
            yield from _private_to_others(entry.path, depth - 1)


class Policy:
    """`paths` maps real paths to access. The deepest entry above a path decides, and with none the path is hidden."""

    def __init__(
        self,
        rights: Rights,
        environ: Mapping[str, str],
        private: Sequence[Path],
        scratch: Path,
        readable: Sequence[Path],
        stand_in: Path | None,
    ) -> None:
        self.rights = rights
        self.home = os.path.realpath(environ.get("HOME") or Path.home())
        self.private = [os.path.realpath(path) for path in private]
        self.readable = [os.path.realpath(path) for path in readable]
        self.scratch = os.path.realpath(scratch)
        self.workspace = os.path.realpath(stand_in or rights.workspace)  # where the files really are
        self.devices = matches(GPU_DEVICES) if rights.allow_gpu else []
        self.git = repository.locate(Path(self.workspace))
        git_roots = [str(self.git[0])] if self.git and not within(str(self.git[0]), self.workspace) else []
        self.tainted = [rights.workspace, self.workspace, self.scratch, *git_roots, *rights.allow_write]
        personal = (os.path.realpath(f"{self.home}/{name}") for name in ("", "share", ".local/share", ".config"))
        self._never_whole = (*personal, "/tmp", "/run", "/proc", "/dev")
        self._roots = (self.workspace, *rights.allow_write)
        self.other_owner = sys.platform == "linux" and os.getuid() == 0 and any(map(_owned_by_another, self._roots))
        self.paths: dict[str, Access] = {}
        self.links: dict[str, str] = {}

        for path in (self.workspace, *rights.allow_read, *rights.allow_write):
            if not os.path.exists(path):
                raise UsageError(f"The sandbox cannot allow {path}, which does not exist. Create it first.")
            if path != self.workspace and any(within(path, folder) for folder in self.private):
                raise UsageError(f"{path} is Reprise's own state, which cells may not touch. Name another path.")

        # Each step overrides those before it.
        self._show_system()
        in_home = self._show_toolchains(environ)
        self._grant_rights(git_roots, stands_in=stand_in is not None)
        self._hide([*self.private, *rights.hidden])
        self._show_own_files()
        self.paths |= dict.fromkeys(self.readable, "read")
        self.paths[self.scratch] = "write"
        for given in (scratch, *readable):
            self.links |= resolve(given.absolute())[1]

        # What `~/name` should lead to from the cells' own home.
        self.home_links = {name: str(path) for name, path in in_home.items() if os.path.exists(path)}
        for path in (*rights.allow_read, *rights.allow_write, *([] if stand_in else [self.workspace])):
            if within(path, self.home) and path != self.home:
                self.home_links[os.path.relpath(path, self.home)] = path

    def access(self, path: str) -> Access:
        while path and path not in self.paths:
            path = path.rpartition("/")[0]
        return self.paths.get(path or "/", "none")

    def having(self, access: Access) -> list[str]:
        return [path for path in self.paths if self.paths[path] == access]

    def _show_system(self) -> None:
        self._show(SYSTEM)
        self._hide([self.home] if self.home != "/" else [])
        self._hide(matches(ROOT_SECRETS) if os.getuid() == 0 else [])
        if self.other_owner:  # cells then ignore file modes, so the policy has to hide what those did
            found = (path for folder in SETTINGS for path in _private_to_others(folder, SETTINGS_DEPTH))
            allowed = (*self._roots, *self.rights.allow_read)
            self._hide(path for path in found if not any(within(path, root) for root in allowed))

    def _show_toolchains(self, environ: Mapping[str, str]) -> dict[str, Path]:
        """Gives where those of the user's home are, by their usual names."""
        rights = self.rights
        names = toolchains.home_names(Path(self.home), environ, network=rights.allow_net or bool(rights.allow_hosts))
        in_home = {name: toolchains.in_home(name, Path(self.home), environ) for name in names}
        self._show([*in_home.values(), *toolchains.from_variables(environ)])
        self._show(toolchains.installations(environ, Path(rights.workspace)), forgeable=False)
        self._show(toolchains.from_path(environ, lambda folder: self.access(os.path.realpath(folder)) != "none"))
        return in_home

    def _grant_rights(self, git_roots: Sequence[str], *, stands_in: bool) -> None:
        rights = self.rights
        self._grant([*rights.allow_read, *git_roots, self.workspace], "read")
        if not rights.read_only:
            self._grant([*rights.allow_write, self.workspace, *([] if stands_in else git_roots)], "write")
        if stands_in:
            self.paths = {path: access for path, access in self.paths.items() if not within(path, rights.workspace)}
            self.paths[self.workspace] = "read" if rights.read_only else "write"
            self._hide([rights.workspace])
            self._grant((p for p in rights.allow_read if within(os.path.dirname(p), rights.workspace)), "read")

    def _show_own_files(self) -> None:
        for own in toolchains.own_files():
            real, links = resolve(own)
            self.links |= links
            if os.path.exists(real) and self.access(real) == "none" and real not in self._never_whole:
                self.paths[real] = "read"

    def _show(self, paths: Iterable[str | Path], *, forgeable: bool = True) -> None:
        """Make toolchains readable, but never the home itself, nor the far end of a symlink that a cell could make."""
        for path in filter(os.path.exists, paths):
            real, links = resolve(path)
            steps = (real, *links) if forgeable else (real,)
            if any(within(step, root) for step in steps for root in (*self.tainted, *self.private)):
                continue
            self.links |= links
            too_wide = any(within(folder, real) for folder in self._never_whole)
            if self.access(real) == "none" and (path in SYSTEM or not too_wide):
                self.paths[real] = "read"

    def _grant(self, paths: Iterable[str], access: Access) -> None:
        for path in paths:
            if access == "write":  # a read-only island inside would only get in the way
                self.paths = {p: a for p, a in self.paths.items() if a != "read" or not within(p, path)}
            self.paths[path] = access

    def _hide(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.paths[path] = "none"

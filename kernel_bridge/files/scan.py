"""A workspace becomes a tree in two passes: list it, then read only the files whose stamps have changed."""

import errno
import itertools
import marshal
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk, history, objects
from reprise.kernel_bridge.files.ignore import Rules
from reprise.kernel_bridge.sandbox import repository

MAX_FILES = 200_000  # folders count too
MAX_BYTES = 5_000_000_000
MAX_DEPTH = 100
MAX_SKIPPED = 100
UNREADABLE = (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ELOOP, errno.ENOTDIR, errno.EISDIR, errno.ENXIO)


class Folder(NamedTuple):
    """What is remembered of a folder. Each is encoded alone, so that no one call keeps the GIL for long."""

    rules: bytes = b""
    ignored: dict[str, bool] = {}  # under those rules, by name, with a slash after a folder's
    stamps: dict[str, disk.Stamp] = {}  # of the files whose entries hold while the stamp does
    entries: dict[str, tuple[int, str]] = {}
    tree: str = ""


class Listing(NamedTuple):
    path: str  # empty, or with a slash at the end
    before: Folder
    rules: bytes
    ignored: dict[str, bool]
    files: dict[str, disk.Stamp]
    folders: dict[str, "Listing"]


class Scan:
    """`before` is the `memory` of an earlier scan: a Folder for each folder's path, a History for each `.git`."""

    def __init__(self, workspace: Path, exclude: Sequence[Path], before: dict[str, Any]) -> None:
        self.workspace, self.before = workspace, before
        self.exclude = {os.path.relpath(os.path.realpath(path), workspace) for path in exclude}
        self.memory: dict[str, Any] = {}
        self.skipped: dict[str, str] = {}
        self.ignored_folders: list[str] = []  # with the symlinks that stand for one
        self.count = self.size_bytes = 0
        self.history = history.History()
        with disk.enter(workspace) as fd:
            self.root = self._list(fd, "", Rules(), False)

    def _skip(self, path: str, reason: str) -> None:
        if len(self.skipped) < MAX_SKIPPED:
            self.skipped[path] = reason
        else:
            self.skipped["."] = "more paths were skipped than are listed"

    def _failed(self, path: str, error: OSError) -> None:
        if error.errno in UNREADABLE:
            self._skip(path, f"unreadable: {error.strerror}")
        elif error.errno != errno.ENOENT:  # deleted since it was listed
            raise error

    def _repository(self, path: str, rules: Rules) -> Rules:
        """As in git, a repository follows its own rules, and not those of the folders above it."""
        folder, key = self.workspace / path, f"{path}.git"
        try:
            if not (found := repository.locate(folder)):
                return rules
            rules = Rules(path).adding(path, disk.read_optional(found[0], "info/exclude"))
            state = history.read(*found, history.History(*self.before.get(key, ())))
        except (RepriseError, OSError) as error:
            self._skip(key, f"unreadable repository: {error}")
            return rules
        self.memory[key] = tuple(state)
        self.history = self.history if path else state
        return rules._replace(tracked=state.tracked.split(b"\0")[:-1])

    def _list(self, fd: int, path: str, rules: Rules, hidden: bool) -> Listing:
        """In a `hidden` folder only tracked files count."""
        with os.scandir(fd) as found:
            entries = {entry.name: entry for entry in itertools.islice(found, 5 * MAX_FILES)}
        if len(entries) == 5 * MAX_FILES:  # too many to list, even if most are ignored
            self._count(len(entries), 0)
        if entries.pop(".git", None):
            rules = self._repository(path, rules)
        if ".gitignore" in entries:
            rules = rules.adding(path, disk.read_optional(self.workspace, f"{path}.gitignore"))
        before = Folder(*marshal.loads(self.before[path])) if path in self.before else Folder()
        known = before.ignored if before.rules == rules.digest else {}
        listing = Listing(path, before, rules.digest, {}, {}, {})
        for name, entry in entries.items():
            if (child := path + name) in self.exclude:
                continue
            try:
                is_folder = entry.is_dir(follow_symlinks=False)
                # A fork's links to borrowed folders are left out by the rule that left out the folder.
                folder_like = is_folder or (entry.is_symlink() and os.readlink(name, dir_fd=fd).startswith("/"))
                if (ignored := known.get(key := f"{name}/" if folder_like else name)) is None:
                    if not disk.allowed(name):
                        self._skip(child, "some file systems take this name for .git")
                        continue
                    ignored = rules.ignores(child, folder_like)
                listing.ignored[key] = ignored
                ignored = ignored or hidden or (folder_like and os.access(f"{name}/pyvenv.cfg", os.F_OK, dir_fd=fd))
                if ignored and rules.tracks(child):
                    ignored = False
                if ignored and not (is_folder and rules.tracks(child, below=True)):
                    self.ignored_folders += [child] * folder_like
                elif not is_folder:
                    mode, size, *_ = seen = disk.stamp(entry.stat(follow_symlinks=False))
                    if size > disk.MAX_FILE_BYTES:
                        self._skip(child, f"larger than {disk.MAX_FILE_BYTES // 10**6} MB")
                    elif stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                        listing.files[name] = seen
                    else:
                        self._skip(child, "not a regular file")
                elif path.count("/") >= MAX_DEPTH:
                    self._skip(child, f"more than {MAX_DEPTH} folders deep")
                else:
                    with disk.enter(fd, name) as inner:
                        listing.folders[name] = self._list(inner, f"{child}/", rules, ignored)
            except OSError as error:
                self._failed(child, error)
        self._count(len(listing.files) + len(listing.folders), sum(seen[1] for seen in listing.files.values()))
        return listing

    def _count(self, files: int, size_bytes: int) -> None:
        self.count, self.size_bytes = self.count + files, self.size_bytes + size_bytes
        if self.count > MAX_FILES or self.size_bytes > MAX_BYTES:
            limit = f"{MAX_FILES:,} files or {MAX_BYTES // 10**9} GB"
            raise RepriseError(
                f"{self.workspace} is too large to checkpoint (over {limit}). Add data folders to .gitignore."
            )

    def store(self, listing: Listing, batch: objects.Batch) -> str:
        """The id of the folder's tree. Git has no empty folders, so those are left out."""
        path, before = listing.path, listing.before
        stamps = {name: seen for name, seen in listing.files.items() if before.stamps.get(name) == seen}
        entries = {name: before.entries[name] for name in stamps}
        for name, seen in listing.files.items():
            if name in stamps:
                continue
            settled, is_link = disk.settled(seen), stat.S_ISLNK(seen[0])
            try:
                with disk.enter(self.workspace, path) as fd:
                    data = os.fsencode(os.readlink(name, dir_fd=fd)) if is_link else disk.read(fd, name)
            except OSError as error:
                self._failed(path + name, error)
                continue
            mode = objects.SYMLINK if is_link else objects.EXECUTABLE if seen[0] & stat.S_IXUSR else objects.FILE
            entries[name] = mode, batch.add("blob", data, before.entries.get(name, (0, ""))[1])
            if settled:
                stamps[name] = seen
        for name, inner in listing.folders.items():
            if (tree := self.store(inner, batch)) != objects.EMPTY_TREE:
                entries[name] = objects.TREE, tree
        if not before.tree or entries != before.entries:
            tree = batch.add("tree", objects.encode_tree(entries), objects.EMPTY_TREE)
        else:
            tree = before.tree
        after = Folder(listing.rules, listing.ignored, stamps, entries, tree)
        self.memory[path] = self.before[path] if after == before else marshal.dumps(tuple(after))
        return tree

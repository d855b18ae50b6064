"""A workspace becomes a tree in two passes: list it, then read only the files whose stamps have changed."""

import bisect
import errno
import functools
import hashlib
import heapq
import io
import marshal
import os
import re
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from dulwich.ignore import IgnoreFilter, Pattern, read_ignore_patterns
from dulwich.objects import parse_tree

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.excludes import users_excludes
from reprise.kernel_bridge.files.objects import EMPTY_TREE, EXECUTABLE, FILE, SYMLINK, TREE, Batch, contents, git
from reprise.kernel_bridge.sandbox import repository

MAX_FILES, MAX_BYTES, MAX_DEPTH, MAX_SKIPPED = 200_000, 5_000_000_000, 100, 100
MAX_PRIVATE = 1000
MAX_TREE_BYTES = 2_000_000_000  # of the folder listings in one bundle
MAX_WILDCARDS = 4  # the time to match a pattern is exponential in them
CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".ipynb_checkpoints", ".tox"}
GENERATED = {".venv", "node_modules", *CACHES}
REFS = ("refs/heads", "refs/tags", "refs/stash")
NEW_FOLDER = marshal.dumps(({}, {}, EMPTY_TREE))  # its settled stamps, entries and tree


@functools.lru_cache(256)
def _patterns(text: bytes) -> list[Pattern]:
    found = read_ignore_patterns(io.BytesIO(text.removeprefix(b"\xef\xbb\xbf")))
    return IgnoreFilter(line for line in found if len(re.findall(rb"\*+", line)) <= MAX_WILDCARDS).patterns[::-1]


class Rules(NamedTuple):
    """What holds in one folder of the repository at `base`. Paths are relative to the workspace."""

    base: str = ""
    tracked: Sequence[bytes] = ()  # sorted
    files: tuple[tuple[str, bytes], ...] = ()  # the folder and text of each ignore file, deepest first

    def ignores(self, path: str, is_folder: bool) -> bool:
        names = ((os.fsencode(path[len(folder) :]), text) for folder, text in self.files)
        verdicts = (
            rule.is_exclude for name, text in names for rule in _patterns(text) if rule.matches(name, is_folder)
        )
        return (is_folder and os.path.basename(path) in GENERATED) or next(verdicts, False)

    def tracks(self, path: str, is_folder: bool) -> bool:
        wanted = os.fsencode(path[len(self.base) :]) + b"/" * is_folder
        at = bisect.bisect_left(self.tracked, wanted)
        return any(found.startswith(wanted) if is_folder else found == wanted for found in self.tracked[at : at + 1])


class Scan:
    """`before` is the `memory` of an earlier scan. Its parts are encoded apart, so that none keeps the GIL for long."""

    def __init__(
        self, workspace: Path, exclude: Sequence[Path], before: dict[str, Any], also: Iterable[str] = ()
    ) -> None:
        self.also = Rules(tracked=sorted(map(os.fsencode, also)))  # files to take even if they are ignored
        self.workspace, self.before, self.count, self.size_bytes = workspace, before, 0, 0
        self.exclude = {os.path.relpath(os.path.realpath(path), workspace) for path in exclude}
        self.memory: dict[str, Any] = {".git": (None, "", {}, b"")}  # stamps, head, refs and tracked paths
        self.skipped: dict[str, str] = {}
        self.ignored: list[str] = []  # files, and folders without what is in them
        self.folders: dict[str, tuple[dict[str, disk.Stamp], list[str]]] = {}  # what each holds, deepest first
        self.excludes = users_excludes(os.environ)
        with disk.enter(workspace) as fd:
            self._list(fd, "", Rules(files=(("", self.excludes),)), False)

    def private(self) -> tuple[str, ...]:
        """Past the limit, it is the user's umask that makes them so, and that will do so again."""
        listed = self.folders.items()
        paths = (path + name for path, (files, _) in listed for name, seen in files.items() if not seen[0] & 0o077)
        return tuple(heapq.nsmallest(MAX_PRIVATE, paths))

    def _skip(self, path: str, reason: str | OSError) -> None:
        if isinstance(reason, OSError) and reason.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise reason
        if not isinstance(reason, FileNotFoundError):  # deleted since it was listed
            self.skipped |= {path: str(reason)} if len(self.skipped) < MAX_SKIPPED else {".": "more are not listed"}

    @disk.reporting("read the repository")
    def _repository(self, path: str, shared: Path, own: Path) -> Rules:
        """As in git, a repository follows only its own rules. git runs only if one of its files has changed."""
        stamps: dict[str, disk.Stamp] = {}
        files = [f"{own}/{name}" for name in ("HEAD", "index", "reftable")]
        files += [f"{shared}/{name}" for name in ("config", "packed-refs", "reftable", *REFS)]
        for file in files:
            with suppress(FileNotFoundError, NotADirectoryError):
                stamps[file] = seen = disk.stamp(os.lstat(file))
                files += (f"{file}/{name}" for name in (os.listdir(file) if stat.S_ISDIR(seen[0]) else ()))
                if len(files) > MAX_FILES or not (stat.S_ISDIR(seen[0]) or stat.S_ISREG(seen[0])):
                    raise RepriseError(f"{file} is not a regular file, or is one of too many")
        if (state := self.before.get(f"{path}.git", [None]))[0] != stamps:
            settled, ask = all(map(disk.settled, stamps.values())), functools.partial(git, own, timeout_s=10)
            head = os.fsdecode(ask("symbolic-ref", "-q", "HEAD", accept=1) or ask("rev-parse", "HEAD"))[:-1]
            rows = os.fsdecode(ask("for-each-ref", "--format=%(refname) %(objectname)", *REFS)).split("\n")[:-1]
            state = stamps if settled else None, head, dict(row.split(" ") for row in rows), ask("ls-files", "-z")
        self.memory[f"{path}.git"] = state
        texts = disk.read_optional(shared, "info/exclude"), self.excludes
        return Rules(path, state[3].split(b"\0")[:-1], tuple((path, text) for text in texts))

    def _list(self, fd: int, path: str, rules: Rules, hidden: bool) -> None:
        """`path` is empty or ends with a slash. In a `hidden` folder only tracked files count."""
        entries = {entry.name: entry for entry in os.scandir(fd)}
        try:
            if entries.pop(".git", None) and (found := repository.locate(self.workspace / path)):
                rules = self._repository(path, *found)
        except (RepriseError, OSError) as error:
            self._skip(f"{path}.git", str(error))
        if ".gitignore" in entries:
            rules = rules._replace(files=((path, disk.read_optional(fd, ".gitignore")), *rules.files))
        key = f"{path}\0{hashlib.sha256(marshal.dumps(rules.files, 2)).hexdigest()}"
        known, verdicts = marshal.loads(self.before[key]) if key in self.before else {}, {}
        files, folders = {}, []

        def tracks(child: str, is_folder: bool) -> bool:
            return rules.tracks(child, is_folder) or self.also.tracks(child, is_folder)

        for name, entry in entries.items():
            try:
                # A fork's links to borrowed folders are left out by the rule that left out the folder.
                child, is_folder = path + name, entry.is_dir(follow_symlinks=False)
                like_folder = is_folder or (entry.is_symlink() and os.readlink(name, dir_fd=fd).startswith("/"))
                if (ignored := known.get(label := name + "/" * like_folder)) is None:
                    ignored = rules.ignores(child, like_folder) or not disk.allowed(name)
                verdicts[label] = ignored
                ignored = ignored or hidden or (like_folder and os.access(f"{name}/pyvenv.cfg", os.F_OK, dir_fd=fd))
                ignored = ignored and not (tracks(child, False) and disk.allowed(name))  # a file or a submodule
                if child in self.exclude or (ignored and not (is_folder and tracks(child, True))):
                    self.ignored += [child] * (disk.allowed(name) and child not in self.exclude)
                elif is_folder and path.count("/") < MAX_DEPTH:
                    with disk.enter(fd, name) as inner:
                        self._list(inner, f"{child}/", rules, ignored)
                    folders.append(name)
                elif (seen := disk.stamp(entry.stat(follow_symlinks=False)))[1] > disk.MAX_FILE_BYTES:
                    self._skip(child, f"larger than {disk.MAX_FILE_BYTES // 10**6} MB")
                elif stat.S_ISREG(seen[0]) or stat.S_ISLNK(seen[0]):
                    files[name] = seen
                else:
                    self._skip(child, f"over {MAX_DEPTH} folders deep" if is_folder else "not a regular file")
            except OSError as error:
                self._skip(child, error)
        self.folders[path] = files, folders
        self.memory[key] = self.before[key] if known and verdicts == known else marshal.dumps(verdicts, 2)
        self.count += len(files) + len(folders)
        self.size_bytes += sum(seen[1] for seen in files.values())
        if self.count > MAX_FILES or self.size_bytes > MAX_BYTES:
            limit = f"over {MAX_FILES:,} files or {MAX_BYTES // 10**9} GB"
            raise RepriseError(f"{self.workspace} is too large to checkpoint ({limit}). List its data in .gitignore.")

    def store(self, batch: Batch) -> str:
        """The id of the workspace's tree. git has no empty folders, so those are left out."""
        trees: dict[str, str] = {}
        for path, (files, folders) in self.folders.items():
            old_stamps, old, tree = marshal.loads(memory := self.before.get(path, NEW_FOLDER))
            stamps = {name: seen for name, seen in files.items() if old_stamps.get(name) == seen}
            entries = {name: old[name] for name in stamps}
            for name in files.keys() - stamps.keys():
                settled, mode = disk.settled(files[name]), files[name][0]
                try:
                    with disk.enter(self.workspace, path) as fd:
                        data = os.fsencode(os.readlink(name, dir_fd=fd)) if stat.S_ISLNK(mode) else disk.read(fd, name)
                except OSError as error:
                    self._skip(path + name, error)
                    continue
                mode = SYMLINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else FILE
                entries[name] = mode, batch.add(b"blob", data, stored=old.get(name, (0, ""))[1])
                stamps |= {name: files[name]} if settled else {}
            entries |= {name: (TREE, id) for name in folders if (id := trees[f"{path}{name}/"]) != EMPTY_TREE}
            trees[path] = tree if entries == old else batch.add(b"tree", encode_tree(entries), stored=EMPTY_TREE)
            same = stamps == old_stamps and entries == old
            self.memory[path] = memory if same else marshal.dumps((stamps, entries, trees[path]))
        batch.flush()
        return trees[""]


def check_expansion(store: Path) -> None:
    """Trees share their parts, so a few of them can stand for more files than any disk holds."""
    listing = git(store, "cat-file", "--batch-all-objects", "--batch-check", "--unordered").decode().splitlines()
    rows = [(id, kind, int(size)) for id, kind, size in map(str.split, listing)]
    totals = {id: (0, size) for id, kind, size in rows if kind != "tree"}  # entries and bytes
    ids = [id for id, kind, _ in rows if kind == "tree"]
    refusal = RepriseError("The bundle's files expand to more than a checkpoint may hold, so none was taken.")
    tree_bytes = sum(size for _, kind, size in rows if kind == "tree")
    if tree_bytes > MAX_TREE_BYTES or any(size > disk.MAX_FILE_BYTES for *_, size in rows):
        raise refusal
    trees = dict(zip(ids, contents(store, ids), strict=True))

    def total(id: str, depth: int) -> tuple[int, int]:
        if id in trees and id not in totals and depth <= MAX_DEPTH + 1:
            parts = [total(child.decode(), depth + 1) for *_, child in parse_tree(trees[id], 20)]
            totals[id] = len(parts) + sum(part[0] for part in parts), sum(part[1] for part in parts)
        count, size_bytes = totals.get(id, (0, 0))
        if depth > MAX_DEPTH + 1 or count > MAX_FILES or size_bytes > MAX_BYTES:
            raise refusal
        return count, size_bytes

    for id in ids:
        total(id, 0)


def encode_tree(entries: dict[str, tuple[int, str]]) -> bytes:
    rows = sorted((os.fsencode(name) + b"/" * (mode == TREE), mode, id) for name, (mode, id) in entries.items())
    return b"".join(b"%o %s\0%s" % (mode, name.rstrip(b"/"), bytes.fromhex(id)) for name, mode, id in rows)

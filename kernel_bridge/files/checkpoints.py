"""Checkpoints of workspaces, as trees in one git store. Processes may share it, but none may write during `prune`."""

import hashlib
import itertools
import marshal
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import EMPTY_TREE, EXECUTABLE, FILE, SYMLINK, Batch, contents, git, kinds
from reprise.kernel_bridge.files.scan import Scan, check_expansion

MEMORY_FORMAT = f"1-{marshal.version}"  # change it with what a Scan remembers or leaves out
PACK = "pack-objects", "--revs", "--delta-base-offset"
STRICT = "--strict=hasDotgit=ignore,gitmodulesSymlink=ignore"  # a capture can hold `git~1`; `apply` refuses `.git`


class Blob(NamedTuple):
    mode: int
    id: str


Changes = dict[str, Blob | None]  # by path: what to write there, or None to delete it


class Capture(NamedTuple):
    checkpoint: str  # the id of a git tree
    skipped: dict[str, str]
    head: str
    refs: dict[str, str]
    private: tuple[str, ...]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    def _created(self) -> Path:
        if not (self.folder / "HEAD").exists():
            for name in ("", "objects", "objects/pack", "refs", "seen"):
                (self.folder / name).mkdir(0o700, parents=True, exist_ok=True)
            with disk.enter(self.folder) as fd:
                disk.replace(fd, "HEAD", FILE, b"ref: refs/heads/none\n")
            disk.sync(self.folder / "objects", self.folder, self.folder.parent)
        return self.folder

    def borrow(self, other: "Checkpoints") -> None:
        """Read the other store's objects as if they were here. It is never written to."""
        (info := self._created() / "objects/info").mkdir(exist_ok=True)
        (info / "alternates").write_bytes(bytes(other.folder / "objects"))

    @disk.reporting("checkpoint the workspace")
    def capture(self, workspace: Path, exclude: Sequence[Path] = (), also: Iterable[str] = ()) -> Capture:
        workspace, seen = workspace.resolve(), self._created() / "seen"
        file = seen / f"{hashlib.sha256(bytes(workspace)).hexdigest()}-{MEMORY_FORMAT}"
        memory = marshal.loads(file.read_bytes()[40:]) if file.exists() else {}
        scan = Scan(workspace, [*exclude, self.folder], memory, also)
        tree = scan.store(Batch(self.folder))
        if scan.memory != scan.before:
            with disk.enter(file.parent) as fd:
                disk.replace(fd, file.name, FILE, tree.encode() + marshal.dumps(scan.memory))
        _, head, refs, _ = scan.memory[".git"]
        return Capture(tree, scan.skipped, head, refs, scan.private())

    def changes(self, a: str, b: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        """Each path that differs, before and after. "" is the empty tree."""
        fields, found = self._diff(a, b, "-z").split(b"\0")[:-1], {}
        for summary, path in zip(fields[::2], fields[1::2], strict=True):
            words = summary[1:].decode().split()
            before, after = (Blob(int(words[side], 8), words[side + 2]) for side in (0, 1))
            found[os.fsdecode(path)] = (before if before.mode else None, after if after.mode else None)
        return found

    def files(self, tree: str) -> Changes:
        return {path: blob for path, (_, blob) in self.changes("", tree).items()}

    @disk.reporting("read a file checkpoint")
    def departed(self, trees: Sequence[str]) -> dict[str, Blob]:
        """Each file that is in one of these trees and not in the next, as it last was."""
        stored = kinds(self.folder, map(checked, trees))
        pairs = [f"{a} {b}" for a, b in itertools.pairwise(filter(stored.__contains__, trees))]
        listing = git(self.folder, "diff-tree", "-r", "-z", "--diff-filter=D", "--stdin", feed=pairs)
        rows = re.findall(r":(\d+) 0+ (\w+) 0+ D\0([^\0]+)", os.fsdecode(listing))
        return {path: Blob(int(mode, 8), id) for mode, id, path in rows}

    def patch(self, a: str, b: str) -> str:
        return self._diff(a, b, "--patch").decode(errors="replace")

    @disk.reporting("read a file checkpoint")
    def _diff(self, a: str, b: str, form: str) -> bytes:
        return b"" if checked(a) == checked(b) else git(self.folder, "diff-tree", "-r", form, checked(a), checked(b))

    @disk.reporting("read a file checkpoint")
    def read(self, blob: Blob) -> bytes:
        return git(self.folder, "cat-file", "blob", checked(blob.id))

    @disk.reporting("restore files")
    def check(self, workspace: Path, changes: Mapping[str, Blob | None], in_place: bool = True) -> None:
        """Refuse changes that leave the workspace, that name no stored file, or that would destroy other files."""
        writes = {path: blob for path, blob in changes.items() if blob}
        stored = kinds(self.folder, [blob.id for blob in writes.values()]) if writes else {}
        for path, blob in changes.items():
            if not all(map(disk.allowed, path.split("/"))) or (blob and writes.keys() & disk.parents(path)):
                raise RepriseError(f"Refusing to restore {path!r}: it does not stay among the workspace's files.")
            if blob and (blob.mode not in (FILE, EXECUTABLE, SYMLINK) or stored.get(blob.id) != "blob"):
                raise RepriseError(f"Cannot restore {path!r}: the checkpoints hold no such file.")
            if blob and in_place and (others := set(disk.obstacles(workspace, path)).difference(changes)):
                raise RepriseError(f"Restoring {path!r} would destroy {min(others)!r}. Move that away first.")

    @disk.reporting("restore files")
    def apply(
        self, workspace: Path, changes: Mapping[str, Blob | None], private: Container[str] = (), in_place: bool = True
    ) -> None:
        """Write or delete exactly these paths of a scratch folder. The user's own is changed through `Drafts`."""
        self.check(workspace, changes, in_place)
        writes = {path: blob for path, blob in sorted(changes.items()) if blob}
        deletions = changes.keys() - writes.keys()
        data = contents(self.folder, [blob.id for blob in writes.values()])
        write = disk.replace if in_place else disk.create
        for path in deletions:
            with suppress(FileNotFoundError, NotADirectoryError), disk.enter(workspace, os.path.dirname(path)) as fd:
                if not stat.S_ISDIR(os.lstat(os.path.basename(path), dir_fd=fd).st_mode):
                    os.unlink(os.path.basename(path), dir_fd=fd)
        for folder, paths in itertools.groupby(writes, key=os.path.dirname):
            with disk.enter(workspace, folder, create=True) as fd:
                for path in paths:
                    mode = writes[path].mode & ~(0o077 if path in private else 0)
                    write(fd, os.path.basename(path), mode, next(data))
                if in_place:
                    os.fsync(fd)
        disk.remove_empty_parents(workspace, deletions)

    @disk.reporting("restore files")
    def checkout(self, tree: str, into: Path, private: Container[str] = ()) -> None:
        into.mkdir(parents=True, exist_ok=True)
        if any(into.iterdir()):
            raise RepriseError(f"{into} is not empty. Choose a new folder.")
        self.apply(into, self.files(tree), private, in_place=False)

    @disk.reporting("merge a file")
    def merge(self, base: Blob, ours: Blob, theirs: Blob) -> Blob | None:
        """Both sides' changes to `base`, or None if they conflict. Only text merges."""
        blobs = ours, base, theirs
        if len({blob.mode == SYMLINK for blob in blobs}) > 1 and len(set(blobs)) == 3:
            return None
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        if len({blob.id for blob in blobs}) < 3:
            return Blob(mode, theirs.id if base.id == ours.id else ours.id)
        texts, batch = [self.read(blob) for blob in blobs], Batch(self.folder)
        if mode == SYMLINK or any(b"\0" in text for text in texts):
            return None
        with tempfile.TemporaryDirectory(dir=self.folder / "objects") as folder:
            for blob, text in zip(blobs, texts, strict=True):
                Path(folder, blob.id).write_bytes(text)
            merged = git(self.folder, "merge-file", "-p", *(Path(folder, blob.id) for blob in blobs), accept=127)
        result = Blob(mode, batch.add(b"blob", merged))
        batch.flush()
        return result if merged else None

    def has(self, tree: str) -> bool:
        found = kinds(self.folder, [checked(tree)]) if (self.folder / "HEAD").exists() else {EMPTY_TREE: "tree"}
        return found.get(checked(tree)) == "tree"

    def require(self, *trees: str, cause: str = "") -> None:
        if not all(tree and self.has(tree) for tree in trees):
            cause = cause or "they were dropped for the size cap, or never imported"
            raise RepriseError(f"the files of that moment are not stored: {cause}")

    @disk.reporting("write the bundle's files")
    def pack(self, trees: Iterable[str], file: Path) -> None:
        with open(file, "wb") as out:
            git(self._created(), *PACK, "--stdout", feed=sorted({*map(checked, trees)} - {EMPTY_TREE}), into=out)

    @disk.reporting("read the bundle's files")
    def unpack(self, file: Path) -> None:
        """The pack joins the store only if it holds nothing larger than a capture could have made."""
        with open(file, "rb") as pack, tempfile.TemporaryDirectory(dir=self._created() / "objects") as folder:
            git(trial := Checkpoints(Path(folder))._created(), "index-pack", "--stdin", STRICT, feed=pack, bounded=True)
            check_expansion(trial)
            for part in sorted((trial / "objects/pack").iterdir(), key=lambda part: part.suffix == ".idx"):
                part.replace(self.folder / "objects/pack" / part.name)
        disk.sync(self.folder / "objects/pack")

    def size_bytes(self) -> int:
        total = 0
        for folder, _, names in os.walk(self.folder):
            for name in names:
                with suppress(FileNotFoundError):  # another process's draft
                    total += os.lstat(f"{folder}/{name}").st_size
        return total

    @disk.reporting("free file checkpoints")
    def prune(self, keep: Iterable[str]) -> int:
        """Pack what the kept trees need, and delete everything else. Returns the bytes freed."""
        folder, size_bytes = self._created() / "objects", self.size_bytes()
        kept = kinds(self.folder, map(checked, keep)).keys() - {EMPTY_TREE}
        # A memory names only objects of its tree, so it is true for as long as that is kept.
        for file in (self.folder / "seen").iterdir():
            if file.read_bytes()[:40].decode() not in kept:
                file.unlink()
        names = git(self.folder, *PACK, "--non-empty", folder / "pack/pack", feed=sorted(kept)).decode().split()
        disk.sync(self.folder / "seen", folder / "pack")
        for path in [*folder.iterdir(), *(folder / "pack").iterdir()]:
            if path.name != "pack" and path.stem.removeprefix("pack-") not in names:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return max(0, size_bytes - self.size_bytes())


def checked(id: str) -> str:
    """Ids come from logs, which may be imported, and end up in git's arguments."""
    if not re.fullmatch("[0-9a-f]{40}", id or EMPTY_TREE):
        raise RepriseError(f"{id!r} is not the id of a file checkpoint.")
    return id or EMPTY_TREE

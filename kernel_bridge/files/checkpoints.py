"""Checkpoints of workspaces, as trees in one git object store of Reprise's own.

Every method blocks. Threads and processes may share a store, except that nothing else may write during `prune`.
"""

import hashlib
import marshal
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk, objects, packs, restore
from reprise.kernel_bridge.files.git import GitFailed, describe, git, lines
from reprise.kernel_bridge.files.objects import EMPTY_TREE, Blob, checked
from reprise.kernel_bridge.files.scan import Scan

__all__ = ["EMPTY_TREE", "Blob", "Capture", "Checkpoints"]

MEMORY_FORMAT = f"1-{marshal.version}"  # change it with scan.Folder, history.History or ignore.GENERATED


class Capture(NamedTuple):
    tree: str
    skipped: dict[str, str]
    head: str
    refs: dict[str, str]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()

    @disk.reporting("checkpoint the workspace")
    def capture(self, workspace: Path, exclude: Sequence[Path] = ()) -> Capture:
        workspace = workspace.resolve()
        file = objects.create(self.folder) / "seen" / f"{hashlib.sha256(bytes(workspace)).hexdigest()}-{MEMORY_FORMAT}"
        scan, batch = Scan(workspace, [*exclude, self.folder], _recall(file)[1]), objects.Batch(self.folder)
        tree = scan.store(scan.root, batch)
        batch.flush()
        if scan.memory != scan.before:
            with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
                draft.write(zlib.compress(marshal.dumps((tree, scan.memory)), 0))  # for its checksum
            os.replace(draft.name, file)
        return Capture(tree, scan.skipped, scan.history.head, dict(scan.history.refs))

    def changes(self, a: str, b: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        """Each path that differs, before and after. "" is the empty tree."""
        fields = self._diff(a, b, "-z").split(b"\0")[:-1]
        found = {}
        for summary, path in zip(fields[::2], fields[1::2], strict=True):
            words = summary[1:].decode().split()
            before, after = (Blob(int(words[side], 8), words[side + 2]) for side in (0, 1))
            found[os.fsdecode(path)] = (before if before.mode else None, after if after.mode else None)
        return found

    def patch(self, a: str, b: str) -> str:
        return self._diff(a, b, "--patch").decode(errors="replace")

    @disk.reporting("read a file checkpoint")
    def _diff(self, a: str, b: str, form: str) -> bytes:
        trees = checked(a), checked(b)
        return b"" if a == b else git(objects.create(self.folder), "diff-tree", "-r", form, *trees)

    @disk.reporting("read a file checkpoint")
    def read(self, blob: Blob) -> bytes:
        return git(self.folder, "cat-file", "blob", checked(blob.id))

    @disk.reporting("restore files")
    def apply(self, workspace: Path, changes: Mapping[str, Blob | None]) -> None:
        """Write or delete exactly these paths, or refuse at the start if something else is in the way."""
        restore.apply(self.folder, workspace, changes, in_place=True)

    @disk.reporting("restore files")
    def checkout(self, tree: str, into: Path) -> None:
        files = {path: after for path, (_, after) in self.changes("", tree).items()}
        into.mkdir(parents=True, exist_ok=True)
        if any(into.iterdir()):
            raise RepriseError(f"{into} is not empty. Choose a new folder.")
        restore.apply(self.folder, into, files, in_place=False)

    @disk.reporting("merge a file")
    def merge(self, base: Blob, ours: Blob, theirs: Blob) -> Blob | None:
        """Both sides' changes to `base`, or None if they conflict. Only text merges."""
        if base == ours or base == theirs or ours == theirs:
            return theirs if base == ours else ours
        if objects.SYMLINK in (base.mode, ours.mode, theirs.mode):
            return None
        mode = theirs.mode if ours.mode == base.mode else ours.mode
        if base.id == ours.id or base.id == theirs.id or ours.id == theirs.id:
            return Blob(mode, theirs.id if base.id == ours.id else ours.id)
        with tempfile.TemporaryDirectory(dir=self.folder / "objects") as folder:
            files = [Path(folder, name) for name in ("ours", "base", "theirs")]
            for file, data in zip(files, objects.contents(self.folder, (ours.id, base.id, theirs.id)), strict=True):
                if b"\0" in data:
                    return None
                file.write_bytes(data)
            try:
                merged = git(self.folder, "merge-file", "-p", *files)
            except GitFailed as error:
                if error.code not in range(1, 128):  # the number of conflicts
                    raise
                return None
        batch = objects.Batch(self.folder)
        blob = Blob(mode, batch.add("blob", merged))
        batch.flush()
        return blob

    def has(self, tree: str) -> bool:
        return checked(tree) == EMPTY_TREE or bool(self._present([tree]))

    def _present(self, trees: Iterable[str]) -> set[str]:
        found = describe(self.folder, map(checked, trees)) if (self.folder / "HEAD").exists() else {}
        return {id for id, (kind, _) in found.items() if kind == "tree"}

    @disk.reporting("write the bundle's files")
    def pack(self, trees: Iterable[str], file: Path) -> None:
        wanted = lines(sorted({checked(tree) for tree in trees} - {EMPTY_TREE}))
        with open(file, "wb") as out:
            git(
                objects.create(self.folder),
                "pack-objects",
                "--revs",
                "--delta-base-offset",
                "--stdout",
                feed=wanted,
                into=out,
            )

    @disk.reporting("read the bundle's files")
    def unpack(self, file: Path) -> None:
        packs.unpack(self.folder, file)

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
        if not (self.folder / "HEAD").exists():
            return 0
        size_bytes, kept, folder = self.size_bytes(), self._present(keep) - {EMPTY_TREE}, self.folder / "objects"
        # A memory names only objects of its tree, so it is true for as long as that is kept.
        for file in (self.folder / "seen").iterdir():
            if _recall(file)[0] not in kept:
                file.unlink()
        options = "--revs", "--delta-base-offset", "--non-empty", folder / "pack/pack"
        names = git(self.folder, "pack-objects", *options, feed=lines(sorted(kept))).decode().split()
        disk.sync(self.folder / "seen", folder / "pack")
        for path in [*folder.iterdir(), *(folder / "pack").iterdir()]:
            if path.name != "pack" and path.stem.removeprefix("pack-") not in names:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        return max(0, size_bytes - self.size_bytes())


def _recall(file: Path) -> tuple[str, dict[str, Any]]:
    """The last tree of a workspace, and the memory of that scan. It is a cache, so a crash may have torn it."""
    with suppress(FileNotFoundError, zlib.error):
        tree, memory = marshal.loads(zlib.decompress(file.read_bytes()))
        return tree, memory
    return "", {}

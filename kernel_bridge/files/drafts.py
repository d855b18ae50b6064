"""Changing many files of a workspace so that either all change or none does.

Every new content is first written as a draft, beside the file that it will replace. That is the part that needs room
and permission, and it can be given up. What is left are renames and deletions, which can be repeated after a crash.
"""

import hashlib
import os
import stat
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.checkpoints import Blob, Checkpoints, mode_on_disk
from reprise.kernel_bridge.files.objects import contents, git_mode, object_id, sizes

STAT_BLOCK_BYTES = 512
UNREADABLE = Blob(0, "")  # a file that no checkpoint could hold, such as a socket or one past the size limit


class Change(NamedTuple):
    """None stands for no file."""

    before: Blob | None
    after: Blob | None


def on_disk(workspace: Path, path: str) -> Blob | None:
    """The file at this path, as a checkpoint would have it. A folder is no file, and no link is followed."""
    name = os.path.basename(path)
    try:
        with disk.enter(workspace, os.path.dirname(path)) as folder:
            mode = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISDIR(mode):
                return None
            return Blob(git_mode(mode), object_id(b"blob", disk.content(folder, name, mode)))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return UNREADABLE


def nearest_folder(workspace: Path, path: str) -> str:
    """The innermost folder above the path that exists, and is not reached through a link."""
    nearest = ""
    for folder in disk.parents(path):
        if (workspace / folder).is_symlink() or not (workspace / folder).is_dir():
            break
        nearest = folder
    return nearest


@disk.reporting("restore files")
def check(checkpoints: Checkpoints, workspace: Path, changes: Mapping[str, Change]) -> None:
    """Refuse changes that could not all be made."""
    checkpoints.check(workspace, {path: change.after for path, change in changes.items()})
    for folder in {nearest_folder(workspace, path) for path in changes}:
        if not os.access(workspace / folder, os.W_OK | os.X_OK):
            raise RepriseError(f"Cannot restore files: {workspace / folder} is not writable.")


def discard(workspace: Path, prefix: str, folders: Iterable[str]) -> None:
    """Delete the drafts that are left in these folders."""
    for path in folders:
        with suppress(FileNotFoundError, NotADirectoryError), disk.enter(workspace, path) as folder:
            for name in os.listdir(folder):
                if name.startswith(prefix):
                    os.unlink(name, dir_fd=folder)


class Drafts:
    """One set of changes. `prefix` starts the name of each draft, and `private` files are for their owner alone."""

    def __init__(self, workspace: Path, prefix: str, changes: Mapping[str, Change], private: Container[str]) -> None:
        self.workspace = workspace
        self.prefix = prefix
        self.changes = dict(sorted(changes.items()))
        self.private = private
        self.writes = {path: change.after for path, change in self.changes.items() if change.after}
        self.deletions = [path for path in self.changes if path not in self.writes]
        self.homes = {path: nearest_folder(workspace, path) for path in self.writes}  # the folder of each draft

    def folders(self) -> list[str]:
        """The folders that `write` puts drafts in."""
        return sorted(set(self.homes.values()))

    @disk.reporting("restore files")
    def fit_only_after_deletions(self, checkpoints: Checkpoints) -> bool:
        """Whether the disk has no room for the drafts now, and will have once the files to be deleted are gone.

        That is how a rewind finds a disk that the agent has filled.
        """
        if not self.writes or not self.deletions:
            return False
        space = os.statvfs(self.workspace)
        free_bytes = space.f_bavail * space.f_frsize
        size_by_id = sizes(checkpoints.folder, [blob.id for blob in self.writes.values()])
        needed_bytes = sum(size_by_id[blob.id] + space.f_bsize for blob in self.writes.values())
        if needed_bytes <= free_bytes:
            return False
        for path in self.deletions:
            with suppress(FileNotFoundError, NotADirectoryError):
                found = os.lstat(self.workspace / path)
                if found.st_nlink == 1:
                    free_bytes += found.st_blocks * STAT_BLOCK_BYTES
        return needed_bytes <= free_bytes

    @disk.reporting("restore files")
    def delete(self) -> list[str]:
        """Make the deletions. Returns the paths that were left alone, because someone else has changed them since."""
        return [path for path in self.deletions if not self._delete(path)]

    @disk.reporting("restore files")
    def write(self, checkpoints: Checkpoints) -> None:
        """Write every draft, durably."""
        if not self.writes:
            return
        data = contents(checkpoints.folder, [blob.id for blob in self.writes.values()])
        for path, blob in self.writes.items():
            mode = mode_on_disk(blob, path in self.private)
            replaced_mode = 0
            if self.homes[path] == os.path.dirname(path):
                with suppress(FileNotFoundError):
                    replaced_mode = os.lstat(self.workspace / path).st_mode
            with disk.enter(self.workspace, self.homes[path]) as folder:
                disk.create(folder, self._name(path), mode, next(data), replaced_mode)

    @disk.reporting("restore files")
    def place(self) -> list[str]:
        """Make the changes. Returns the paths that were left alone, because someone else has changed them since."""
        overtaken = self.delete()
        for path in self.writes:
            if not self._replace(path):
                overtaken.append(path)
        discard(self.workspace, self.prefix, self.folders())
        disk.remove_empty_parents(self.workspace, self.deletions)
        for folder in {nearest_folder(self.workspace, path) for path in self.changes}:
            with disk.enter(self.workspace, folder) as fd:
                os.fsync(fd)
        return sorted(overtaken)

    def _name(self, path: str) -> str:
        return self.prefix + hashlib.sha256(os.fsencode(path)).hexdigest()[:16]

    def _delete(self, path: str) -> bool:
        found = on_disk(self.workspace, path)
        if found is None:
            return True
        if found != self.changes[path].before:
            return False
        with disk.enter(self.workspace, os.path.dirname(path)) as folder:
            os.unlink(os.path.basename(path), dir_fd=folder)
        return True

    def _replace(self, path: str) -> bool:
        found = on_disk(self.workspace, path)
        if found == self.changes[path].after:
            return True
        if found != self.changes[path].before or set(disk.obstacles(self.workspace, path)) - {path}:
            return False
        name = os.path.basename(path)
        with (
            disk.enter(self.workspace, self.homes[path]) as source,
            disk.enter(self.workspace, os.path.dirname(path), create=True) as target,
        ):
            disk.remove_empty_folder(target, name)
            os.rename(self._name(path), name, src_dir_fd=source, dst_dir_fd=target)
        return True

"""Stored files go back into a folder."""

import errno
import itertools
import os
import secrets
import stat
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import EXECUTABLE, FILE, SYMLINK, Blob, contents


def apply(store: Path, root: Path, changes: Mapping[str, Blob | None], in_place: bool) -> None:
    """`in_place` is false for an empty folder, where nothing can be lost, so nothing is checked or flushed."""
    writes = {path: blob for path, blob in sorted(changes.items()) if blob}
    for path, blob in changes.items():
        if not all(map(disk.allowed, path.split("/"))) or (blob and blob.mode not in (FILE, EXECUTABLE, SYMLINK)):
            raise RepriseError(f"Refusing to restore {path!r}: it is not a plain file inside the workspace.")
        if blob and any(folder in writes for folder in _parents(path)):
            raise RepriseError(f"Refusing to restore {path!r}: one of its folders is also to be a file.")
    for path in writes if in_place else ():
        for obstacle in _obstacles(root, path):
            if obstacle not in changes:
                raise RepriseError(f"Restoring {path!r} would destroy {obstacle!r}. Move that away first.")
    data = contents(store, (blob.id for blob in writes.values()))
    data = itertools.chain([next(data, b"")], data)  # a missing object fails here, before anything is deleted
    for path in changes.keys() - writes.keys():
        _delete(root, path)
    for folder, paths in itertools.groupby(writes, key=os.path.dirname):
        with disk.enter(root, folder, create=True) as fd:
            for path in paths:
                (_replace if in_place else _create)(fd, os.path.basename(path), writes[path].mode, next(data))
            if in_place:
                os.fsync(fd)
    for folder in sorted(
        {folder for path in changes.keys() - writes.keys() for folder in _parents(path)}, reverse=True
    ):
        with suppress(OSError), disk.enter(root, os.path.dirname(folder)) as fd:  # it stays unless it is empty
            os.rmdir(os.path.basename(folder), dir_fd=fd)


def _parents(path: str) -> Iterator[str]:
    return itertools.accumulate(path.split("/")[:-1], "{}/{}".format)


def _obstacles(root: Path, path: str) -> Iterator[str]:
    """The files that have to go before `path` can be a file."""
    for step in (*_parents(path), path):
        if (root / step).is_symlink() or not (root / step).is_dir():
            yield from [step] * os.path.lexists(root / step)
            return
    for folder, folders, files in os.walk(root / path):
        links = (name for name in folders if os.path.islink(f"{folder}/{name}"))
        yield from (os.path.relpath(f"{folder}/{name}", root) for name in (*files, *links))


def _delete(root: Path, path: str) -> None:
    try:
        with disk.enter(root, os.path.dirname(path)) as fd:
            if not stat.S_ISDIR(os.lstat(name := os.path.basename(path), dir_fd=fd).st_mode):
                os.unlink(name, dir_fd=fd)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # these mean that there is no such file
            raise


def _create(folder: int, name: str, mode: int, data: bytes, before: int | None = None) -> None:
    """`before` is the mode of what the file replaces. A private file stays private."""
    if mode == SYMLINK:
        if b"\0" in data:
            raise RepriseError(f"Refusing to restore {name!r}: it is not a valid symlink.")
        return os.symlink(data, name, dir_fd=folder)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(os.open(name, flags, 0o777 if mode == EXECUTABLE else 0o666, dir_fd=folder), "wb") as file:
        if before and stat.S_ISREG(before):
            os.fchmod(file.fileno(), before & 0o666 | ((before & 0o044) >> 2 | 0o100 if mode == EXECUTABLE else 0))
        file.write(data)
        if before is not None:
            file.flush()
            os.fsync(file.fileno())


def _replace(folder: int, name: str, mode: int, data: bytes) -> None:
    """By renaming, so that a crash leaves no half of a file, and nothing is written through a link."""
    before, draft = 0, f".reprise-{secrets.token_hex(8)}"
    with suppress(FileNotFoundError):
        before = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISDIR(before):
        for _, folders, _, fd in os.fwalk(name, topdown=False, dir_fd=folder):
            for inner in folders:
                os.rmdir(inner, dir_fd=fd)
        os.rmdir(name, dir_fd=folder)
    try:
        _create(folder, draft, mode, data, before)
        os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)

"""File access below a folder that cells write to: by descriptor, so that no symlink is followed and no FIFO blocks."""

import errno
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from reprise.events.errors import RepriseError

MAX_FILE_BYTES = 50_000_000
FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
UNSEEN = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")  # HFS+ drops these from a name
Stamp = tuple[int, int, int, int, int]  # mode, size, inode, mtime, ctime


def stamp(info: os.stat_result) -> Stamp:
    return info.st_mode, info.st_size, info.st_ino, info.st_mtime_ns, info.st_ctime_ns


def settled(seen: Stamp) -> bool:
    """Whether a write from now on must change the stamp. Within one tick of the file system's clock it need not."""
    return time.time_ns() - seen[4] > (25_000_000 if seen[4] % 1_000_000_000 else 2_100_000_000)


def allowed(name: str) -> bool:
    return (
        name not in ("", ".", "..") and "/" not in name and "\0" not in name and UNSEEN.sub("", name).lower() != ".git"
    )


@contextmanager
def reporting(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RepriseError(f"Cannot {action}: {error}.") from error


@contextmanager
def enter(root: Path | int, path: str = "", create: bool = False) -> Iterator[int]:
    """A descriptor of the folder `path` below `root`."""
    fd = os.dup(root) if isinstance(root, int) else os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in filter(None, path.split("/")):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=fd)
            fd, parent = os.open(name, FOLDER, dir_fd=fd), fd
            os.close(parent)
        yield fd
    finally:
        os.close(fd)


def read(folder: int, name: str) -> bytes:
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        info = os.fstat(file.fileno())
        if not stat.S_ISREG(info.st_mode) or info.st_size > MAX_FILE_BYTES:
            raise OSError(errno.EINVAL, "not a regular file within the size limit")
        return file.read(info.st_size)


def read_optional(root: Path, path: str) -> bytes:
    """Empty unless there is a readable, regular file, which is how git treats its ignore files."""
    folder, _, name = path.rpartition("/")
    with suppress(OSError), enter(root, folder) as fd:
        return read(fd, name)
    return b""


def sync(*folders: Path) -> None:
    for folder in folders:
        with enter(folder) as fd:
            os.fsync(fd)

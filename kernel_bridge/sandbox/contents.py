"""A small file or folder held in memory, to compare it and to put it back. Links are never followed."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

Contents = dict[str, tuple[int, bytes]]  # path: its mode, and its bytes or link target


def lstat(path: str | Path) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:  # missing, or behind a folder that was locked or replaced, which is noticed there
        return None


def read(path: Path) -> Contents:
    return {name: (found.st_mode, _data(name, found.st_mode)) for name, found in _walk(str(path))}


def same(path: Path, saved: Contents) -> bool:
    """Stops at the first difference, so that nothing huge or unreadable that a cell made is ever read."""
    count = 0
    for name, found in _walk(str(path)):
        mode, data = saved.get(name, (0, b""))
        if found.st_mode != mode or (stat.S_ISREG(mode) and found.st_size != len(data)) or _data(name, mode) != data:
            return False
        count += 1
    return count == len(saved)


def write(saved: Contents) -> None:
    for name, (mode, data) in saved.items():
        if stat.S_ISDIR(mode):
            os.mkdir(name)
            os.chmod(name, mode)
        elif stat.S_ISLNK(mode):
            os.symlink(data, name)
        elif stat.S_ISREG(mode):
            with open(name, "xb") as file:
                os.fchmod(file.fileno(), mode)
                file.write(data)


def new_lines(path: Path, saved: Contents) -> set[bytes]:
    if path.is_symlink() or not path.is_file():
        return {b"not a file"}
    return set(path.read_bytes().split(b"\n")) - set(saved[str(path)][1].split(b"\n"))


def _walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    if found := lstat(path):
        yield path, found
        for name in os.listdir(path) if stat.S_ISDIR(found.st_mode) else ():
            yield from _walk(f"{path}/{name}")


def _data(path: str, mode: int) -> bytes:
    if stat.S_ISLNK(mode):
        return os.fsencode(os.readlink(path))
    return Path(path).read_bytes() if stat.S_ISREG(mode) else b""

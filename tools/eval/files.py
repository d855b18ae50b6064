"""A task's folder as plain data, which a worker on any machine turns into a workspace."""

import functools
import os
import stat
from pathlib import Path

from reprise.events.errors import UsageError

Files = list[tuple[bytes, int, bytes]]  # a relative path, its mode, and its content or link target
MAX_BYTES = 1 << 30
MODIFIED_S = 10**9  # long ago, so that make and Python's bytecode cache see any edit as newer


@functools.lru_cache(maxsize=1)
def pack(folder: str | None) -> Files:
    """Each folder comes before what it holds. Links stay links, so none brings in a file from outside."""
    if not folder:
        return []
    files, total_bytes, pending = Files(), 0, sorted(Path(folder).iterdir())
    for path in pending:
        found, data = path.lstat(), b""
        if path.name == "__pycache__":
            continue
        if (total_bytes := total_bytes + found.st_size) > MAX_BYTES:
            raise UsageError(f"{folder} holds over {MAX_BYTES >> 30} GB: share large data with --allow-read")
        if stat.S_ISDIR(found.st_mode):
            pending += sorted(path.iterdir())
        elif stat.S_ISLNK(found.st_mode):
            data = os.readlink(bytes(path))
        elif stat.S_ISREG(found.st_mode):
            data = path.read_bytes()
        else:  # a socket, pipe or device has no content to copy
            continue
        files.append((bytes(path.relative_to(folder)), found.st_mode, data))
    return files


def unpack(files: Files, workspace: Path) -> None:
    """Links are made last, so nothing is written through one."""
    placed = [(workspace / os.fsdecode(name), mode, data) for name, mode, data in files]
    for path, mode, data in placed:
        if stat.S_ISDIR(mode):
            path.mkdir()
        elif stat.S_ISREG(mode):
            with path.open("xb") as file:
                file.write(data)
    for path, mode, data in reversed(placed):  # a folder may be read-only
        if stat.S_ISLNK(mode):
            os.symlink(data, path)
        else:
            path.chmod(mode & 0o755)
            os.utime(path, (MODIFIED_S, MODIFIED_S))

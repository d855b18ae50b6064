"""What a checkpoint needs to know of a repository in the workspace. It is only ever read."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.git import git

REFS = ("refs/heads", "refs/tags", "refs/stash")
MAX_REFS = 100_000
TIMEOUT_S = 10


class History(NamedTuple):
    stamps: dict[str, disk.Stamp] | None = None  # of the files that the rest was read from, if they were settled
    head: str = ""
    refs: dict[str, str] = {}
    tracked: bytes = b""  # sorted paths, each ended by a NUL


def read(shared: Path, own: Path, before: History) -> History:
    """Runs git only if one of its files has changed since `before`."""
    stamps: dict[str, disk.Stamp] = {}
    pending = [f"{own}/{name}" for name in ("HEAD", "index", "reftable")]
    pending += [f"{shared}/{name}" for name in ("config", "packed-refs", "reftable", *REFS)]
    while pending:
        path = pending.pop()
        with suppress(FileNotFoundError, NotADirectoryError):
            stamps[path] = seen = disk.stamp(os.lstat(path))
            if stat.S_ISDIR(seen[0]):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            elif not stat.S_ISREG(seen[0]):
                raise RepriseError(f"{path} is not a regular file.")
        if len(stamps) > MAX_REFS:
            raise RepriseError(f"{shared} has over {MAX_REFS:,} loose refs. Run `git pack-refs --all`.")
    if stamps == before.stamps:
        return before
    settled = all(map(disk.settled, stamps.values()))
    tracked = git(own, "ls-files", "-z", timeout_s=TIMEOUT_S)
    branch = git(own, "branch", "--show-current", timeout_s=TIMEOUT_S)
    head = b"refs/heads/" + branch if branch else git(own, "rev-parse", "HEAD", timeout_s=TIMEOUT_S)
    words = git(own, "for-each-ref", "--format=%(refname) %(objectname)", *REFS, timeout_s=TIMEOUT_S).split()
    refs = {os.fsdecode(name): id.decode() for name, id in zip(words[::2], words[1::2], strict=True)}
    return History(stamps if settled else None, os.fsdecode(head.strip()), refs, tracked)

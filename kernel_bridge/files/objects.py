"""Git objects, through a git program that is cut off from the user's settings, hooks and remotes."""

import hashlib
import shutil
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from subprocess import PIPE, run
from typing import IO, Any

from dulwich.object_format import SHA1
from dulwich.pack import pack_object_header

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk

FILE, EXECUTABLE, SYMLINK, TREE = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
MAX_LOOSE, BATCH_BYTES = 32, 64_000_000  # each loose object costs a flush of the disk, a pack only one
# Not the user's PATH: it often starts inside the workspace, where a cell could plant a `git`.
PATH = f"/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin:{Path.home()}/.nix-profile/bin"
ENVIRON = {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": ""}  # and no HOME
SETTINGS = ("fsmonitor=", "hooksPath=/dev/null", "compression=1", "fsync=all", "fsyncMethod=fsync", "fsyncObjectFiles")
OPTIONS = [word for setting in SETTINGS for word in ("-c", f"core.{setting}")]
Feed = bytes | list[str] | IO[bytes]  # a list is lines


def git(
    folder: Path,
    *words: str | Path,
    feed: Feed = b"",
    into: Any = PIPE,
    accept: int = 0,
    timeout_s: float = 1800,
    bounded: bool = False,
) -> bytes:
    """The output of a command in the git folder `folder`. Empty if it fails with an exit code up to `accept`."""
    if not (program := shutil.which("git", path=PATH)):
        raise RepriseError(f"File checkpoints need git. Install it in one of {PATH}.")
    feed = "".join(f"{line}\n" for line in feed).encode() if isinstance(feed, list) else feed
    data, stdin = (feed, None) if isinstance(feed, bytes) else (None, feed)
    command, env = [program, *OPTIONS, *words], {**ENVIRON, "GIT_DIR": str(folder)}
    env |= {"GIT_ALLOC_LIMIT": "256m"} if bounded else {}  # a few bytes of a stranger's delta can ask for gigabytes
    done = run(command, input=data, stdin=stdin, stdout=into, stderr=PIPE, env=env, cwd="/", timeout=timeout_s)
    if not 0 <= done.returncode <= accept:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise RepriseError(f"`git {words[0]}` failed in {folder}: {reason}")
    return b"" if done.returncode else done.stdout


def kinds(folder: Path, ids: Iterable[str]) -> dict[str, str]:
    """The kind of each object that exists."""
    rows = git(folder, "cat-file", "--batch-check", "--buffer", feed=list(ids)).decode().splitlines()
    return {row[0]: row[1] for row in map(str.split, rows) if row[1] != "missing"}


def contents(store: Path, ids: list[str]) -> Iterator[bytes]:
    """The objects in order, with one in memory at a time."""
    with tempfile.TemporaryFile(dir=store) as spool:
        git(store, "cat-file", "--batch=%(objectsize)", "--buffer", feed=ids, into=spool)
        spool.seek(0)
        for _ in ids:
            yield spool.read(int(spool.readline()) + 1)[:-1]


class Batch:
    """New objects, which are durable after `flush`."""

    def __init__(self, store: Path) -> None:
        self.store, self.size_bytes = store, 0
        self.pending: dict[str, tuple[int, bytes]] = {}

    def add(self, kind: bytes, data: bytes, stored: str = "") -> str:
        if (id := hashlib.sha1(b"%s %d\0%s" % (kind, len(data), data)).hexdigest()) != stored:
            self.pending[id] = 2 if kind == b"tree" else 3, data
            self.size_bytes += len(data)
        if self.size_bytes > BATCH_BYTES:
            self.flush()
        return id

    def flush(self) -> None:
        pending, self.pending, self.size_bytes = self.pending, {}, 0
        for id in kinds(self.store, pending) if len(pending) > MAX_LOOSE else ():
            del pending[id]
        loose, pack = len(pending) <= MAX_LOOSE, bytearray(struct.pack(">4sII", b"PACK", 2, len(pending)))
        for kind, data in pending.values():
            pack += bytes(pack_object_header(kind, None, len(data), SHA1)) + zlib.compress(data, 0 if loose else 1)
        if pending:
            command = ("unpack-objects", "-q") if loose else ("index-pack", "--stdin")
            git(self.store, *command, feed=bytes(pack) + hashlib.sha1(pack).digest())
            folders = {self.store / "objects" / (id[:2] if loose else "pack") for id in pending}
            disk.sync(*filter(Path.exists, folders), self.store / "objects")  # git flushes only the files

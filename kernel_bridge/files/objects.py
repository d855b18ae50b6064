"""Git objects: how they are named, written in batches and read back."""

import hashlib
import os
import re
import struct
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from dulwich.object_format import SHA1
from dulwich.pack import pack_object_header

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.git import describe, git, lines

FILE, EXECUTABLE, SYMLINK, TREE = 0o100644, 0o100755, 0o120000, 0o40000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
KINDS = {"tree": 2, "blob": 3}
MAX_LOOSE = 32  # each loose object costs a flush of the disk, a pack only one
BATCH_BYTES = 64_000_000


class Blob(NamedTuple):
    mode: int
    id: str


def checked(id: str) -> str:
    """Ids come from logs, which may be imported, and end up in git's arguments."""
    if not re.fullmatch("[0-9a-f]{40}", id or EMPTY_TREE):
        raise RepriseError(f"{id!r} is not the id of a file checkpoint.")
    return id or EMPTY_TREE


def create(store: Path) -> Path:
    if not (store / "HEAD").exists():
        store.mkdir(0o700, parents=True, exist_ok=True)
        for name in ("objects/pack", "refs", "seen"):
            (store / name).mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=store, delete=False, buffering=0) as file:
            file.write(b"ref: refs/heads/none\n")
            os.fsync(file.fileno())
        os.replace(file.name, store / "HEAD")
        disk.sync(store / "objects", store, store.parent)
    return store


def encode_tree(entries: Mapping[str, tuple[int, str]]) -> bytes:
    rows = [(os.fsencode(name), mode, id) for name, (mode, id) in entries.items()]
    rows.sort(key=lambda row: row[0] + b"/" if row[1] == TREE else row[0])
    return b"".join(b"%o %s\0%s" % (mode, name, bytes.fromhex(id)) for name, mode, id in rows)


def contents(store: Path, ids: Iterable[str]) -> Iterator[bytes]:
    """The objects in order, one in memory at a time. A missing one is an error before the first is given."""
    wanted = [checked(id) for id in ids]
    with tempfile.TemporaryFile(dir=create(store)) as spool:
        git(store, "cat-file", "--batch=%(objectsize)", "--buffer", feed=lines(wanted), into=spool)
        spool.seek(0)
        for id in wanted:
            if not (size := spool.readline().strip()).isdigit():
                raise RepriseError(f"The file checkpoints no longer hold {id}.")
            spool.seek(int(size) + 1, os.SEEK_CUR)
        spool.seek(0)
        for _ in wanted:
            yield spool.read(int(spool.readline()))
            spool.read(1)


class Batch:
    """New objects, which are durable after `flush`."""

    def __init__(self, store: Path) -> None:
        self.store, self.size_bytes = store, 0
        self.pending: dict[str, tuple[str, bytes]] = {}

    def add(self, kind: str, data: bytes, stored: str = "") -> str:
        digest = hashlib.sha1(b"%s %d\0" % (kind.encode(), len(data)))
        digest.update(data)
        if (id := digest.hexdigest()) != stored:
            self.pending[id] = kind, data
            self.size_bytes += len(data)
        if self.size_bytes > BATCH_BYTES:
            self.flush()
        return id

    def flush(self) -> None:
        pending, self.pending, self.size_bytes = self.pending, {}, 0
        if len(pending) > MAX_LOOSE:
            for id in describe(create(self.store), pending):
                del pending[id]
        if not pending:
            return
        loose = len(pending) <= MAX_LOOSE
        chunks = [struct.pack(">4sII", b"PACK", 2, len(pending))]
        for kind, data in pending.values():
            chunks += (
                bytes(pack_object_header(KINDS[kind], None, len(data), SHA1)),
                zlib.compress(data, 0 if loose else 1),
            )
        pack = b"".join(chunks)
        command = ("unpack-objects", "-q") if loose else ("index-pack", "--stdin")
        git(create(self.store), *command, feed=pack + hashlib.sha1(pack).digest())
        # git flushes the files, but not the folders that name them.
        folders = {self.store / "objects" / (id[:2] if loose else "pack") for id in pending}
        disk.sync(*filter(Path.exists, folders), self.store / "objects")

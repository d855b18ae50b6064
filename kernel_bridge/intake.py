"""Brings what a kernel left in its scratch folder into the store, trusting none of it."""

import contextlib
import os
import re
import stat
from collections.abc import Iterator

import msgspec
import trio

from reprise.events.errors import RepriseError
from reprise.events.store import Store
from reprise.events.values import Snapshot
from reprise.kernel_bridge.protocol import MAX_VALUE_BYTES

_MAX_MANIFEST_BYTES = 4_000_000
_NAME = re.compile(r"\.reprise-[0-9a-f]{16}(-[0-9]{1,9})?")


class Intake:
    """Its methods remove the files that they read, and raise only RepriseError."""

    def __init__(self, scratch: str, store: Store) -> None:
        self._scratch, self._store = scratch, store

    def _read(self, name: str, limit_bytes: int) -> Iterator[bytes]:
        if not _NAME.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is not the name of a staged file")
        with contextlib.ExitStack() as stack:
            folder = os.open(self._scratch, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, folder)
            fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            stack.callback(os.close, fd)
            status = os.fstat(fd)
            os.unlink(name, dir_fd=folder)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1 or status.st_size > limit_bytes:
                raise ValueError(f"{name} is not a plain file of at most {limit_bytes:,} bytes")
            for offset in range(0, status.st_size, 1 << 20):
                yield os.pread(fd, min(1 << 20, status.st_size - offset), offset)

    async def put(self, name: str, limit_bytes: int = MAX_VALUE_BYTES) -> str:
        try:
            return await trio.to_thread.run_sync(self._store.put, self._read(name, limit_bytes), abandon_on_cancel=True)
        except (OSError, ValueError) as error:
            raise RepriseError(f"Cannot store the value: {error}") from error

    async def snapshot(self, name: str) -> Snapshot:
        """In the manifest, a variable that is not yet in the store has its file's name for a digest."""
        try:
            manifest = msgspec.json.decode(b"".join(self._read(name, _MAX_MANIFEST_BYTES)), type=Snapshot | str)
            if isinstance(manifest, str):
                raise ValueError(manifest[:500])
            variables, room_bytes = [], MAX_VALUE_BYTES
            for variable in manifest.variables:
                staged = variable.digest.startswith(".")
                digest = await self.put(variable.digest, room_bytes) if staged else variable.digest
                size = self._store.path(digest).stat().st_size
                room_bytes -= size * staged
                variables.append(msgspec.structs.replace(variable, digest=digest, size=size))
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise RepriseError(f"Cannot save the variables: {error}") from error
        snapshot: Snapshot = msgspec.structs.replace(manifest, variables=tuple(variables))
        return snapshot

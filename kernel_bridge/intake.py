"""Brings what a kernel left in its scratch folder into the store, trusting none of it."""

import contextlib
import os
import re
import stat
from collections import deque
from collections.abc import Iterator

import msgspec
import trio

from reprise.events.errors import RepriseError
from reprise.events.storage.store import Store
from reprise.events.text import clean
from reprise.events.values import Snapshot, Variable
from reprise.kernel_bridge.channel import Pending
from reprise.kernel_bridge.protocol import MAX_VALUE_BYTES

_MAX_MANIFEST_BYTES = 4_000_000
_NAME = re.compile(r"\.reprise-[0-9a-f]{16}(-[0-9]{1,9})?")


class Intake:
    """Removes the files that it reads. A bad one gives a RepriseError."""

    def __init__(self, scratch: str, store: Store, notices: int) -> None:
        self.snapshots: dict[str, Pending[Snapshot | RepriseError]] = {}  # by the name of the manifest to come
        self.open = True  # whether a notice can still come
        self._scratch, self._store, self._notices = scratch, store, notices

    async def receive(self) -> None:
        """Notices of snapshots have a pipe of their own, so that they arrive even if the kernel has died since."""
        rest = b""
        while True:
            await trio.lowlevel.wait_readable(self._notices)
            if not (data := os.read(self._notices, 4096)):
                return self.give_up()
            *names, rest = (rest[:64] + data).split(b"\n")
            for name in (name.decode(errors="replace") for name in names):
                if pending := self.snapshots.get(name):
                    try:
                        pending.set(await self._snapshot(name))
                    except RepriseError as error:
                        pending.set(error)
                    del self.snapshots[name]

    def give_up(self) -> None:
        self.open = False
        while self.snapshots:
            self.snapshots.popitem()[1].set(None)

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

    async def _snapshot(self, name: str) -> Snapshot:
        """In the manifest, a variable that is not yet in the store has its file's name for a digest."""
        todo: deque[Variable] = deque()
        try:
            manifest = msgspec.json.decode(b"".join(self._read(name, _MAX_MANIFEST_BYTES)), type=Snapshot | str)
            if isinstance(manifest, str):
                raise ValueError(clean(manifest[:500]))
            variables, room_bytes = [], MAX_VALUE_BYTES
            todo.extend(manifest.variables)
            while todo:
                await trio.lowlevel.checkpoint()
                variable = todo.popleft()
                staged = variable.digest.startswith(".")
                digest = await self.put(variable.digest, room_bytes) if staged else variable.digest
                size = self._store.path(digest).stat().st_size
                room_bytes -= size * staged
                variables.append(msgspec.structs.replace(variable, digest=digest, size=size))
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            raise RepriseError(f"Cannot save the variables: {error}") from error
        finally:
            for variable in todo:  # after a failure, such as a full disk, they would pile up with every cell
                with contextlib.suppress(OSError, ValueError):
                    next(self._read(variable.digest, 0), None)
        snapshot: Snapshot = msgspec.structs.replace(manifest, variables=tuple(variables))
        return snapshot

"""Writes the pickles of one snapshot into the scratch folder, within its limits of size and time."""

import hashlib
import pickle
import signal
import time
from collections import deque
from pathlib import Path
from typing import IO, Any, NoReturn

from reprise.events.text import clean
from reprise.events.values import Variable
from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.pickling import Pickler, groups, survey
from reprise.kernel_bridge.protocol import MAX_VALUE_BYTES, SNAPSHOT_TIMEOUT_S

MAX_PICKLE_BYTES = 1 << 30
_PICKLE_TIMEOUT_S = 25  # for one variable
_LAST_START_S = SNAPSHOT_TIMEOUT_S - 30  # none is begun later than this


def describe_error(error: BaseException) -> str:
    return clean(f"{type(error).__name__}: {error}")[:200]


def time_is_up(*_: Any) -> NoReturn:
    raise TimeoutError("saving it took too long")


class _Sink:
    """Hashes a pickle as it is made, and writes it if given a file."""

    def __init__(self, limit_bytes: int, file: IO[bytes] | None = None) -> None:
        self.hasher = hashlib.sha256()
        self.size = 0
        self._limit_bytes = limit_bytes
        self._file = file

    def write(self, data: Any) -> None:
        data = pickle.PickleBuffer(data).raw()
        self.size += len(data)
        if self.size > self._limit_bytes:
            raise ValueError(
                f"too large: the limits are {MAX_PICKLE_BYTES >> 30} GB each, {MAX_VALUE_BYTES >> 30} in all"
            )
        self.hasher.update(data)
        if self._file:
            self._file.write(data)


class PickleWriter:
    def __init__(self, snapshot: str, values: dict[str, Any], kernel_id: str, *, forked: bool) -> None:
        """`forked` says that this is a process of its own, in which SIGALRM calls `time_is_up`."""
        self.saved: list[Variable] = []
        self.lost: dict[str, str] = {}  # by name, the reason
        self._snapshot = snapshot
        self._values = values
        self._kernel_id = kernel_id
        self._forked = forked
        self._room_bytes = MAX_VALUE_BYTES
        self._last_start = time.monotonic() + _LAST_START_S

    def write_all(self) -> None:
        """Put each variable in `saved` or in `lost`."""
        ordered = groups(self._values)
        if self._forked:  # small ones first, so that they are not the ones to be lost to a limit
            ordered.sort(key=self._size_bytes)
        todo = deque(ordered)
        while todo:
            names = todo.popleft()
            staged = host.staged(f"{self._snapshot}-{len(self.saved)}")
            try:
                self._write(names, staged)
            except Exception as error:
                staged.unlink(missing_ok=True)
                todo += self._salvage(names, error)

    def _size_bytes(self, names: list[str]) -> float:
        _, size_bytes = survey(self._values[names[0]])
        return size_bytes

    def _write(self, names: list[str], staged: Path) -> None:
        """Save one group. Its pickle is written only if the store lacks it, and then its file stands for its digest."""
        sink = self._dump(names)
        digest = sink.hasher.hexdigest()
        if not host.path(digest).exists():
            with staged.open("wb") as file:
                sink = self._dump(names, file)
            digest = staged.name
        self._room_bytes -= sink.size
        self.saved.append(Variable(tuple(names), digest, sink.size))

    def _salvage(self, names: list[str], error: Exception) -> list[list[str]]:
        """Note which members of a failed group are lost, and return the groups that are worth another try.

        One bad member must not take with it the others that it shares an object with.
        """
        if len(names) > 1:
            for name in names:
                try:
                    self._dump([name])
                except Exception as own:
                    self.lost[name] = describe_error(own)
        rest = {name: self._values[name] for name in names if name not in self.lost}
        if len(rest) < len(names):
            return groups(rest)
        self.lost |= dict.fromkeys(names, describe_error(error))
        return []

    def _dump(self, names: list[str], file: IO[bytes] | None = None) -> _Sink:
        if time.monotonic() > self._last_start:
            time_is_up()
        sink = _Sink(min(self._room_bytes, MAX_PICKLE_BYTES), file)
        if self._forked:
            signal.alarm(_PICKLE_TIMEOUT_S)
        try:
            Pickler(sink, self._kernel_id).dump([self._values[name] for name in names])
        finally:
            if self._forked:
                signal.alarm(0)
        return sink

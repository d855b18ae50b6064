"""Saves the user's variables for the store, and loads them from it."""

import contextlib
import gc
import hashlib
import json
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from typing import IO, Any

import msgspec

from reprise.events.text import clean, encodable
from reprise.events.values import Snapshot, Variable
from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.pickling import Pickler, groups, survey
from reprise.kernel_bridge.protocol import MAX_VALUE_BYTES, SNAPSHOT_TIMEOUT_S, Format

MAX_PICKLE_BYTES = 1 << 30
MAX_SAVERS = 4
_PICKLE_TIMEOUT_S = 25  # for one variable; none is begun in the snapshot's last 30 s
_SMALL_BYTES = 200_000  # plain data up to this size takes less time to pickle than a fork does
_SHELL_NAMES = {"_exit_code", "get_ipython", "__builtins__", "__doc__", "__warningregistry__", "__annotations__"}


def _why(error: BaseException) -> str:
    return clean(f"{type(error).__name__}: {error}")[:200]


class _Sink:
    """Hashes a pickle as it is made, and writes it if given a file."""

    def __init__(self, limit_bytes: int, file: IO[bytes] | None = None) -> None:
        self.hasher, self.size, self._limit_bytes, self._file = hashlib.sha256(), 0, limit_bytes, file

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


class Variables:
    def __init__(self, namespace: dict[str, Any], notifier: int) -> None:
        self.savers: dict[int, threading.Thread] = {}  # each forked child, and the thread that waits for it
        self._namespace, self._notifier = namespace, notifier
        self._preloaded, self._path = dict(namespace), set(sys.path)
        self._texts: dict[str, str] = {}  # digest: a str from the store, which needs no pickle
        self._id = os.urandom(8).hex()

    def snapshot(self, name: str) -> None:
        """Leave a manifest of that name in the scratch folder, now or from a forked child, and tell the host."""
        try:
            values, texts = self._collect()
            size_bytes = 0.0
            if all((size_bytes := size_bytes + survey(value)[1]) <= _SMALL_BYTES for value in values.values()):
                return self._finish(name, self._save(name, values, texts, forked=False))
            if len(self.savers) >= MAX_SAVERS:
                return self._finish(name, f"{MAX_SAVERS} earlier snapshots are still being written")
            with warnings.catch_warnings(action="ignore"):  # about forking with threads: the child has a deadline
                pid = os.fork()
        except Exception as error:
            return self._finish(name, _why(error))
        if pid == 0:
            try:
                gc.disable()  # a finaliser might delete the user's temporary files
                signal.signal(signal.SIGINT, signal.SIG_IGN)
                signal.signal(signal.SIGALRM, _time_is_up)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                os.dup2(1, 2)
                os.nice(5)
                self._finish(name, self._save(name, values, texts, forked=True))
                os._exit(0)
            finally:
                os._exit(1)
        self.savers[pid] = threading.Thread(target=self._await_saver, args=[pid, name], daemon=True)
        self.savers[pid].start()

    def _await_saver(self, pid: int, name: str) -> None:
        deadline, pause_s = time.monotonic() + SNAPSHOT_TIMEOUT_S, 0.005
        with contextlib.suppress(ChildProcessError):  # a cell reaped it
            while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
                if time.monotonic() > deadline:
                    os.kill(pid, signal.SIGKILL)
                time.sleep(pause_s := min(0.1, pause_s * 1.5))
            if ended[1]:
                for file in host.staged(name).parent.glob(f"{name}-*"):
                    file.unlink(missing_ok=True)
                self._finish(name, "the process that pickled them crashed or ran out of time")
        del self.savers[pid]

    def _finish(self, name: str, manifest: Snapshot | str) -> None:
        with contextlib.suppress(OSError):  # the host reports the missing manifest
            host.staged(name).write_bytes(msgspec.json.encode(manifest))
        os.write(self._notifier, f"{name}\n".encode())

    def _collect(self) -> tuple[dict[str, Any], list[Variable]]:
        values = {
            name: value
            for name, value in self._namespace.copy().items()
            if name not in _SHELL_NAMES and not (name in self._preloaded and self._preloaded[name] is value)
        }
        texts = []
        for digest, text in list(self._texts.items()):
            if names := tuple(name for name, value in values.items() if value is text):
                texts.append(Variable(names, digest, 0, "text"))
                values = {name: value for name, value in values.items() if value is not text}
            else:
                del self._texts[digest]
        return values, texts

    def _save(self, name: str, values: dict[str, Any], saved: list[Variable], forked: bool) -> Snapshot:
        lost: dict[str, str] = {}
        room_bytes, last_start = MAX_VALUE_BYTES, time.monotonic() + SNAPSHOT_TIMEOUT_S - 30

        def dump(names: list[str], file: IO[bytes] | None = None) -> _Sink:
            if time.monotonic() > last_start:
                _time_is_up()
            sink = _Sink(min(room_bytes, MAX_PICKLE_BYTES), file)
            if forked:
                signal.alarm(_PICKLE_TIMEOUT_S)
            try:
                Pickler(sink, self._id).dump([values[each] for each in names])
            finally:
                if forked:
                    signal.alarm(0)
            return sink

        # Small ones first, so that they are not the ones to be lost to a limit.
        todo = sorted(groups(values), key=lambda names: not forked or survey(values[names[0]])[1])
        for names in todo:
            staged = host.staged(f"{name}-{len(saved)}")
            try:
                sink = dump(names)
                if not host.path(digest := sink.hasher.hexdigest()).exists():
                    with staged.open("wb") as file:
                        digest, sink = staged.name, dump(names, file)
                room_bytes -= sink.size
                saved.append(Variable(tuple(names), digest, sink.size))
            except Exception as error:
                staged.unlink(missing_ok=True)
                # One bad member must not take with it the others that it shares an object with.
                for each in names if len(names) > 1 else ():
                    try:
                        dump([each])
                    except Exception as own:
                        lost[each] = _why(own)
                rest = {each: values[each] for each in names if each not in lost}
                if len(rest) < len(names):
                    todo += groups(rest)
                else:
                    lost |= dict.fromkeys(names, _why(error))
        if changed := host.changed_environ():  # it often holds secrets, which are not to travel in a bundle
            lost["os.environ"] = f"set these again if they are needed: {encodable(', '.join(changed))[:200]}"
        cwd = ""
        with contextlib.suppress(FileNotFoundError):  # a cell removed it
            cwd = encodable(os.getcwd())
        added = tuple(encodable(str(entry)) for entry in sys.path if entry not in self._path)
        return Snapshot(tuple(saved), lost, cwd, added)

    def restore(self, snapshot: Snapshot) -> dict[str, str]:
        failed, first_folder = {}, os.getcwd()
        try:
            os.chdir(snapshot.cwd or ".")
        except OSError as error:
            failed["(working folder)"] = _why(error)
        sys.path[-1:-1] = [entry for entry in snapshot.path if entry not in sys.path]
        todo = list(snapshot.variables)
        for index, variable in enumerate(todo):
            if index == len(snapshot.variables):  # its module may have been imported before a `%cd`
                sys.path.append(first_folder)
            try:
                loaded = self._load(variable.digest, variable.format)
                values = [loaded] * len(variable.names) if variable.format == "text" else loaded
                self._namespace.update(zip(variable.names, values, strict=True))
            except (Exception, SystemExit) as error:
                if index < len(snapshot.variables):  # its `__setstate__` may need a global that comes later
                    todo.append(variable)
                else:
                    failed |= dict.fromkeys(variable.names, _why(error))
        if len(todo) > len(snapshot.variables) and sys.path[-1] == first_folder:
            sys.path.pop()
        return failed

    def bind(self, name: str, digest: str, format: Format) -> None:
        self._namespace[name] = self._load(digest, format)

    def _load(self, digest: str, format: Format) -> Any:
        with host.path(digest).open("rb") as file:
            if format == "pickle":
                return pickle.load(file)
            if format == "json":
                return json.load(file)
            if digest not in self._texts:
                # Decoding from a mapping saves a second copy in memory.
                empty = not os.fstat(file.fileno()).st_size
                data = b"" if empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self._texts[digest] = str(data, "utf-8", "replace")
            return self._texts[digest]


def _time_is_up(*_: Any) -> None:
    raise TimeoutError("saving it took too long")

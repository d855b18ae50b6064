"""Saves the user's variables for the store, and loads them from it."""

import contextlib
import gc
import json
import mmap
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections.abc import Sequence
from typing import IO, Any, NoReturn

import msgspec

from reprise.events.text import encodable
from reprise.events.values import Snapshot, Variable
from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.pickling import survey
from reprise.kernel_bridge.guest.saving import PickleWriter, describe_error, time_is_up
from reprise.kernel_bridge.protocol import SNAPSHOT_TIMEOUT_S, Format

MAX_SAVERS = 4
_SMALL_BYTES = 200_000  # plain data up to this size takes less time to pickle than a fork does
_SHELL_NAMES = {"_exit_code", "get_ipython", "__builtins__", "__doc__", "__warningregistry__", "__annotations__"}


class Variables:
    def __init__(self, namespace: dict[str, Any], notifier: int) -> None:
        self.savers: dict[int, threading.Thread] = {}  # each forked child, and the thread that waits for it
        self._namespace = namespace
        self._notifier = notifier
        self._preloaded = dict(namespace)
        self._first_path = set(sys.path)
        self._texts: dict[str, str] = {}  # digest: a str from the store, which needs no pickle
        self._id = os.urandom(8).hex()

    def snapshot(self, name: str) -> None:
        """Leave a manifest of that name in the scratch folder, now or from a forked child, and tell the host."""
        try:
            values, texts = self._collect()
            if _is_small(values):
                self._finish(name, self._save(name, values, texts, forked=False))
                return
            if len(self.savers) >= MAX_SAVERS:
                self._finish(name, f"{MAX_SAVERS} earlier snapshots are still being written")
                return
            with warnings.catch_warnings(action="ignore"):  # about forking with threads: the child has a deadline
                pid = os.fork()
        except Exception as error:
            self._finish(name, describe_error(error))
            return
        if pid == 0:
            self._save_and_exit(name, values, texts)
        waiter = threading.Thread(target=self._await_saver, args=[pid, name], daemon=True)
        self.savers[pid] = waiter
        waiter.start()

    def restore(self, snapshot: Snapshot) -> dict[str, str]:
        """Load a snapshot. Returns the reason for each name that could not be loaded."""
        failed = {}
        first_folder = os.getcwd()
        try:
            os.chdir(snapshot.cwd or ".")
        except OSError as error:
            failed["(working folder)"] = describe_error(error)
        added = [entry for entry in snapshot.path if entry not in sys.path]
        sys.path[-1:-1] = added  # before the last, which is the working folder
        # A second try helps a `__setstate__` that needs a later global, and a module imported before a `%cd`.
        if unloaded := self._load_all(snapshot.variables):
            sys.path.append(first_folder)
            for variable, reason in self._load_all([variable for variable, _ in unloaded]):
                failed |= dict.fromkeys(variable.names, reason)
            if sys.path[-1] == first_folder:
                sys.path.pop()
        return failed

    def bind(self, name: str, digest: str, format: Format) -> None:
        self._namespace[name] = self._load(digest, format)

    def _collect(self) -> tuple[dict[str, Any], list[Variable]]:
        """Return the values to pickle, and the variables that are a text which the store already has."""
        values = {}
        for name, value in self._namespace.copy().items():
            preloaded = name in self._preloaded and self._preloaded[name] is value
            if not preloaded and name not in _SHELL_NAMES:
                values[name] = value
        texts = []
        for digest, text in list(self._texts.items()):
            names = tuple(name for name, value in values.items() if value is text)
            if not names:
                del self._texts[digest]
                continue
            texts.append(Variable(names, digest, 0, "text"))
            for name in names:
                del values[name]
        return values, texts

    def _save(self, name: str, values: dict[str, Any], texts: list[Variable], forked: bool) -> Snapshot:
        writer = PickleWriter(name, values, self._id, forked=forked)
        writer.write_all()
        lost = writer.lost
        if changed := host.changed_environ():  # it often holds secrets, which are not to travel in a bundle
            names = encodable(", ".join(changed))
            lost["os.environ"] = f"set these again if they are needed: {names[:200]}"
        cwd = ""
        with contextlib.suppress(FileNotFoundError):  # a cell removed it
            cwd = encodable(os.getcwd())
        added = tuple(encodable(str(entry)) for entry in sys.path if entry not in self._first_path)
        return Snapshot((*texts, *writer.saved), lost, cwd, added)

    def _save_and_exit(self, name: str, values: dict[str, Any], texts: list[Variable]) -> NoReturn:
        """Be the forked child, which must not disturb the kernel or its output."""
        try:
            gc.disable()  # a finaliser might delete the user's temporary files
            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.signal(signal.SIGALRM, time_is_up)
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            os.dup2(1, 2)
            os.nice(5)
            self._finish(name, self._save(name, values, texts, forked=True))
            os._exit(0)
        finally:
            os._exit(1)

    def _await_saver(self, pid: int, name: str) -> None:
        with contextlib.suppress(ChildProcessError):  # a cell reaped it
            if _wait_or_kill(pid) != 0:
                for file in host.staged(name).parent.glob(f"{name}-*"):
                    file.unlink(missing_ok=True)
                self._finish(name, "the process that pickled them crashed or ran out of time")
        del self.savers[pid]

    def _finish(self, name: str, manifest: Snapshot | str) -> None:
        """Write the manifest, or the reason why there is none, and tell the host."""
        with contextlib.suppress(OSError):  # the host reports the missing manifest
            host.staged(name).write_bytes(msgspec.json.encode(manifest))
        os.write(self._notifier, f"{name}\n".encode())

    def _load_all(self, variables: Sequence[Variable]) -> list[tuple[Variable, str]]:
        """Put the variables in the namespace. Returns those that failed, each with the reason."""
        failures = []
        for variable in variables:
            try:
                values = self._load(variable.digest, variable.format)
                if variable.format == "text":
                    values = [values] * len(variable.names)
                self._namespace.update(zip(variable.names, values, strict=True))
            except (Exception, SystemExit) as error:
                failures.append((variable, describe_error(error)))
        return failures

    def _load(self, digest: str, format: Format) -> Any:
        with host.path(digest).open("rb") as file:
            if format == "pickle":
                return pickle.load(file)
            if format == "json":
                return json.load(file)
            if digest not in self._texts:
                self._texts[digest] = _read_text(file)
            return self._texts[digest]


def _is_small(values: dict[str, Any]) -> bool:
    total_bytes = 0.0
    for value in values.values():
        _, size_bytes = survey(value)
        total_bytes += size_bytes
        if total_bytes > _SMALL_BYTES:
            return False
    return True


def _wait_or_kill(pid: int) -> int:
    """Return a child's wait status. It is killed if it outlasts the time for a snapshot."""
    deadline = time.monotonic() + SNAPSHOT_TIMEOUT_S
    pause_s = 0.005
    while True:
        ended, status = os.waitpid(pid, os.WNOHANG)
        if ended:
            return status
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        pause_s = min(0.1, pause_s * 1.5)
        time.sleep(pause_s)


def _read_text(file: IO[bytes]) -> str:
    """Decode a file from a mapping, which saves a second copy in memory."""
    if not os.fstat(file.fileno()).st_size:
        return ""  # an empty file cannot be mapped
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return str(data, "utf-8", "replace")

"""Reaching a home's daemon, and starting it if none runs."""

import contextlib
import fcntl
import os
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from reprise.events.commands import Command
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.control import NO_TOKEN, DaemonInfo, Submit
from reprise.events.messages.journal import Watch
from reprise.events.session import ALIVE
from reprise.events.storage.log import Log
from reprise.events.version import VERSION
from reprise.events.views import SessionRow

if TYPE_CHECKING:
    import zmq

START_S = 60.0
ANSWER_S = 120.0
POLL_MS = 100
MAX_DIAGNOSTICS_BYTES = 1_000_000
# The daemon needs these to run. Keys and all else come with each session.
_INHERITED = re.compile(
    "PATH|HOME|XDG_CONFIG_HOME|GIT_CONFIG_GLOBAL|LANG|LC_ALL|TMPDIR|PYTHON(HOME|PATH)|(DY)?LD_LIBRARY_PATH"
)


View = TypeVar("View")


def new_request_id() -> str:
    return os.urandom(8).hex()


class DaemonGone(RepriseError):
    pass


def occupied(home: Home, pid: int) -> RepriseError:
    return RepriseError(
        f"process {pid} is running Reprise without a daemon in {home.folder}: "
        "wait for it, end its work with `reprise stop`, or set REPRISE_HOME to another folder"
    )


class Client:
    """For one thread at a time, like the database connection and the socket in it."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._link: tuple[DaemonInfo, zmq.Socket[bytes]] | None = None
        self.waiting: Callable[[], None] = lambda: None  # called while it waits for events; it may raise, to give up

    def close(self) -> None:
        if link := self._link:
            link[1].close()
        if "log" in vars(self):
            vars(self).pop("log").close()
        self._link = None

    @cached_property
    def log(self) -> Log:
        return Log.open(self.home.log)

    @contextlib.contextmanager
    def _lock(self) -> Iterator[int | None]:
        """The home's lock, or None if a daemon, or its watchdog, has it."""
        self.home.create()
        with open(self.home.lock, "a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield None
            else:
                yield file.fileno()

    def held(self) -> bool:
        if not self.home.lock.exists():
            return False
        with self._lock() as lock:
            return lock is None

    def daemon_info(self) -> DaemonInfo | None:
        """The running daemon's, if there is one."""
        try:
            daemon = msgspec.json.decode(self.home.daemon_info.read_bytes(), type=DaemonInfo)
            os.kill(daemon.pid, 0)
        except (OSError, msgspec.DecodeError):
            return None
        return daemon if self.held() else None

    def listing(self, **conditions: Any) -> list[SessionRow]:
        """Sessions as they stand: one that the log has at work is suspended while no daemon runs."""
        rows, served = self.log.sessions(**conditions), self.held()
        return [replace(row, status="suspended") if row.status in ALIVE and not served else row for row in rows]

    def refresh(self) -> None:
        """Once a daemon runs there is a real log to read."""
        if "log" in vars(self) and self.log.stand_in:
            del self.log

    def start(self) -> int | None:
        """Start a daemon unless one is there, and return at once, with the watchdog's pid if it is new."""
        import subprocess

        with self._lock() as lock:
            if lock is None:
                return None
            from reprise.events.settings import tuning

            self.home.daemon_info.unlink(missing_ok=True)
            notes = self.home.diagnostics
            large = notes.exists() and notes.stat().st_size > MAX_DIAGNOSTICS_BYTES
            tuned = msgspec.json.encode(tuning(self.home))
            with open(notes, "w" if large else "a") as diagnostics:
                self._watchdog = subprocess.Popen(
                    [sys.executable, "-P", "-m", "reprise.actors.watchdog", self.home.folder, tuned],
                    stdin=subprocess.DEVNULL,
                    stdout=diagnostics,
                    stderr=diagnostics,
                    cwd="/",
                    env={name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)},
                    pass_fds=[lock],
                    start_new_session=True,
                )
            return self._watchdog.pid

    def last_words(self) -> str:
        lines = self.home.diagnostics.read_text(errors="replace").splitlines() if self.home.diagnostics.exists() else []
        return lines[-1] if lines else f"it left no word in {self.home.diagnostics}; is the disk full?"

    def connect(self, start: bool = True) -> DaemonInfo:
        deadline, started = time.monotonic() + START_S, None
        while time.monotonic() < deadline:
            if daemon := self.daemon_info():
                if daemon.version == VERSION:
                    self.refresh()
                    return daemon
                self._retire(daemon)
            elif started and self._watchdog.poll() is not None:
                raise RepriseError(f"the daemon could not start: {self.last_words()}")
            elif not start and not self.held():
                raise DaemonGone("the daemon has stopped")
            elif start and not started:
                started = self.start()
            time.sleep(0.004)
        raise RepriseError(
            f"no daemon answered in {START_S:g} s, though {self.home.lock} is held: see {self.home.diagnostics}"
        )

    def _retire(self, daemon: DaemonInfo) -> None:
        if self.log.sessions(statuses=ALIVE):
            raise RepriseError(
                f"a daemon of version {daemon.version} is still at work, and this is {VERSION}: "
                "wait for it, or run `reprise shutdown` and resume its sessions"
            )
        self.shut_down()

    def shut_down(self) -> bool:
        """By signal, which every version understands. False if no daemon was running."""
        deadline, signalled = time.monotonic() + START_S, set[int]()
        while self.held():
            if (daemon := self.daemon_info()) and daemon.pid not in signalled:
                if daemon.in_process:
                    raise occupied(self.home, daemon.pid)
                if signalled and daemon.version == VERSION:
                    break  # another command has already started the next one
                signalled.add(daemon.pid)
                with contextlib.suppress(ProcessLookupError):
                    os.kill(daemon.pid, signal.SIGTERM)
            if time.monotonic() > deadline:
                raise RepriseError(f"the daemon did not stop in {START_S:g} s: see {self.home.diagnostics}")
            time.sleep(0.005)
        return bool(signalled)

    def submit(self, command: Command, view: type[View], request: str = "", patient: bool = False) -> View:
        """Have the daemon carry out a command, and return its view. A refusal is raised, and has changed nothing.

        A `patient` command may take as long as its work does. Sent again with the same `request`, it is done once.
        """
        message = Submit(request or new_request_id(), command)
        return msgspec.convert(self.ask(message, timeout_s=None if patient else ANSWER_S), view)

    def ask(self, request: Message, start: bool = True, timeout_s: float | None = ANSWER_S) -> Any:
        """Send a command or a query. If the daemon dies before it answers, the request goes to the next one."""
        if watching := isinstance(request, Watch):
            self.waiting()
        self.reach(start)
        payload = msgspec.json.encode(request)
        reply = self._exchange(payload, start, timeout_s, self.waiting if watching else lambda: None)
        return msgspec.json.decode(reply, type=Reply).result()

    def reach(self, start: bool = True) -> None:
        """Connect to the daemon, unless that has been done."""
        import zmq

        if self._link is None:
            daemon = self.connect(start)
            socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
            socket.setsockopt(zmq.LINGER, 0)
            socket.connect(daemon.address)
            self._link = daemon, socket

    def _exchange(self, payload: bytes, start: bool, timeout_s: float | None, waiting: Callable[[], None]) -> bytes:
        deadline = time.monotonic() + (timeout_s or float("inf"))
        for _ in range(5):
            self.reach(start)
            assert self._link
            (daemon, socket), self._link = (
                self._link,
                None,
            )  # after an interrupt, no late reply answers the next request
            try:
                socket.send_multipart([daemon.token.encode(), payload])
                while not (answered := socket.poll(POLL_MS)) and self.daemon_info() == daemon:
                    waiting()
                    if time.monotonic() > deadline:
                        raise RepriseError(f"the daemon (pid {daemon.pid}) did not answer in {timeout_s:g} s")
                if answered:
                    reply = socket.recv()
                    # ZeroMQ reconnects by itself, so the next daemon may be the one that answered, to an old token.
                    if reply != msgspec.json.encode(Reply(error=NO_TOKEN)) or self.daemon_info() == daemon:
                        self._link = daemon, socket
                        return reply
            finally:
                if self._link is None:
                    socket.close()
        raise RepriseError(f"the daemon keeps stopping: {self.last_words()}")

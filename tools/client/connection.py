"""A client's two ways to a home: it reads the log itself, and sends requests to the daemon, which it starts if need be.

Every wait for the daemon has a bound.
"""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from reprise.events.commands import Command, ProjectSettings, WakeSession
from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.control import NO_TOKEN, DaemonInfo, Submit, WantLive
from reprise.events.messages.journal import Watch
from reprise.events.session import ALIVE, BUSY
from reprise.events.storage.log import Log
from reprise.events.version import VERSION
from reprise.events.views import Accepted, SessionRow
from reprise.tools.client.daemons import LOOK_S, START_S, DaemonGone, DaemonProcess

if TYPE_CHECKING:
    import zmq

__all__ = ["POLL_MS", "Client", "DaemonGone", "new_request_id"]

ANSWER_S = 120.0  # for an ordinary request, and for any sign of life during a long one
PATIENCE_S = 6 * 3600.0  # for a command whose work grows with a workspace or a store
PROBE_S = 10.0
GRACE_S = 3.0  # a daemon that is well answers a watch within two seconds
POLL_MS = 100
MAX_DAEMONS = 5  # how many in a row one request is sent to

View = TypeVar("View")


def new_request_id() -> str:
    return os.urandom(8).hex()


class Link(NamedTuple):
    daemon: DaemonInfo
    socket: "zmq.Socket[bytes]"

    @classmethod
    def to(cls, daemon: DaemonInfo) -> "Link":
        import zmq

        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(zmq.DEALER)
        socket.setsockopt(zmq.LINGER, 0)
        socket.connect(daemon.address)
        return cls(daemon, socket)

    def send(self, payload: bytes) -> None:
        self.socket.send_multipart([self.daemon.token.encode(), payload])


class Client(DaemonProcess):
    """For one thread at a time, like the database connection and the socket in it."""

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.waiting: Callable[[], None] = lambda: None  # called while it waits for events; it may raise, to give up
        self.interrupted: Callable[[], None] | None = None  # if set, a first Ctrl-C calls it and the command goes on
        self._link: Link | None = None
        self._deadline = math.inf

    def close(self) -> None:
        if self._link:
            self._link.socket.close()
            self._link = None
        if "log" in vars(self):
            vars(self).pop("log").close()

    # Reading

    @cached_property
    def log(self) -> Log:
        return Log.open(self.home.log)

    def refresh(self) -> None:
        """Open the log anew if there was none to read before the daemon started."""
        if "log" in vars(self) and self.log.stand_in:
            del self.log

    def listing(self, **conditions: Any) -> list[SessionRow]:
        """As `Log.sessions`, but a session that the log has at work is suspended while no daemon runs."""
        rows = self.log.sessions(**conditions)
        if self.held():
            return rows
        return [replace(row, status="suspended") if row.status in ALIVE else row for row in rows]

    # Finding a daemon

    def connect(self, start: bool = True) -> DaemonInfo:
        """Wait until a daemon of this version runs. One of another version makes way, unless it is at work."""
        deadline = min(self._deadline, time.monotonic() + START_S)
        watchdog = None
        inherited: list[SessionRow] = []
        while time.monotonic() < deadline:
            daemon = self.daemon_info()
            if daemon and daemon.version == VERSION:
                self.refresh()
                self._take_over(inherited)
                return daemon
            if daemon:
                inherited = self._retire(daemon)
            elif watchdog and watchdog.poll() is not None:
                raise RepriseError(f"the daemon could not start: {self.last_words()}")
            elif not start and not inherited and not self.held():
                raise DaemonGone("the daemon has stopped")
            elif (start or inherited) and not watchdog:
                watchdog = self._watchdog = self.launch()  # kept, or Python warns that it is still running
            time.sleep(LOOK_S)
        raise RepriseError(f"no daemon answered in time, though {self.home.lock} is held: see {self.home.diagnostics}")

    def _retire(self, daemon: DaemonInfo) -> list[SessionRow]:
        """Shut down a daemon of another version. Returns the sessions whose schedules it was keeping."""
        if busy := self.log.sessions(statuses=BUSY):
            raise RepriseError(
                f"a daemon of version {daemon.version} is still at work on {busy[0].name}, and this is {VERSION}: "
                "try again once `reprise ls` shows it done, or run `reprise shutdown` and resume its sessions"
            )
        scheduled = self.log.sessions(statuses=["scheduled"])
        self.shut_down()
        return scheduled

    def _take_over(self, scheduled: list[SessionRow]) -> None:
        """Wake the schedules of a retired daemon. Its keys went with it, so those that this process cannot serve wait."""
        if not scheduled:
            return
        from reprise.actors.models import registry
        from reprise.events.settings.project import Project
        from reprise.tools.client.surroundings import credentials

        for row in scheduled:
            config = self.log.config(row.id)
            environ = credentials(self.home, self.log, Project(row.project, Path(row.workspace))).environ
            has_variables = all(name in environ for name in config.rights.env)
            if has_variables and not registry.missing_key(config.model, config.endpoints, environ):
                self.submit(WakeSession(session=row.id, environ=environ, project=ProjectSettings()), Accepted)

    def reach(self, start: bool = True) -> None:
        """Connect to the daemon, unless that has been done."""
        if self._link is None:
            daemon = self.connect(start)
            self._link = self._link or Link.to(daemon)  # taking schedules over has already made one

    # Requests

    @contextlib.contextmanager
    def within(self, timeout_s: float | None) -> Iterator[None]:
        """Give up on a daemon that still does not answer a moment after this time. With None, the usual bounds hold."""
        before = self._deadline
        if timeout_s is not None:
            self._deadline = min(before, time.monotonic() + timeout_s + GRACE_S)
        try:
            yield
        finally:
            self._deadline = before

    def submit(self, command: Command, view: type[View], request: str = "", patient: bool = False) -> View:
        """Have the daemon carry out a command, and return its view. A refusal is raised, and has changed nothing.

        A `patient` command may take hours, for as long as the daemon shows signs of life. A command that is sent again
        with the same `request` id is done once.
        """
        message = Submit(request or new_request_id(), command)
        timeout_s = PATIENCE_S if patient else ANSWER_S
        self.reach()
        try:
            result = self.ask(message, timeout_s=timeout_s)
        except KeyboardInterrupt:
            if not self.interrupted:
                raise
            self.interrupted()
            result = self.ask(message, timeout_s=timeout_s)
        return msgspec.convert(result, view)

    def ask(self, request: Message, start: bool = True, timeout_s: float | None = ANSWER_S) -> Any:
        """Send a command or a query. If the daemon dies before it answers, the request goes to the next one."""
        waiting = self.waiting if isinstance(request, Watch) else _carry_on
        waiting()
        self.reach(start)
        reply = self._exchange(msgspec.json.encode(request), start, timeout_s, waiting)
        return msgspec.json.decode(reply, type=Reply).result()

    def _exchange(self, payload: bytes, start: bool, timeout_s: float | None, waiting: Callable[[], None]) -> bytes:
        deadline = min(self._deadline, time.monotonic() + (timeout_s or ANSWER_S))
        for _ in range(MAX_DAEMONS):
            self.reach(start)
            link = self._link
            assert link
            self._link = None  # so that after an interrupt, no late reply answers the next request
            try:
                link.send(payload)
                reply = self._receive(link, deadline, waiting)
                if reply is not None:
                    self._link = link
                    return reply
            finally:
                if self._link is None:
                    link.socket.close()
        raise RepriseError(f"the daemon keeps stopping: {self.last_words()}")

    def _receive(self, link: Link, deadline: float, waiting: Callable[[], None]) -> bytes | None:
        """The reply, or None if this daemon is gone."""
        began = time.monotonic()
        with contextlib.closing(Probe(link.daemon)) as probe:
            while not link.socket.poll(POLL_MS):
                if self.daemon_info() != link.daemon:
                    return None
                waiting()
                if time.monotonic() > deadline or probe.silent_s() > ANSWER_S:
                    raise RepriseError(
                        f"the daemon (pid {link.daemon.pid}) did not answer in {time.monotonic() - began:.0f} s. "
                        f"If it recovers, it may still do what was asked: see {self.home.diagnostics}"
                    )
        reply = link.socket.recv()
        # ZeroMQ reconnects by itself, so the next daemon may be the one that answered, to an old token.
        if reply == _REFUSED_TOKEN and self.daemon_info() != link.daemon:
            return None
        return reply


class Probe:
    """Tells a daemon that is busy with a long command from one that is frozen, by a small query now and then."""

    def __init__(self, daemon: DaemonInfo) -> None:
        self._daemon = daemon
        self._link: Link | None = None  # open while a query awaits its answer
        self._heard_at = time.monotonic()

    def silent_s(self) -> float:
        """How long ago the daemon last gave a sign of life."""
        if self._link and self._link.socket.poll(0):
            self.close()
            self._heard_at = time.monotonic()
        silent_s = time.monotonic() - self._heard_at
        if silent_s > PROBE_S and not self._link:
            self._link = Link.to(self._daemon)
            self._link.send(msgspec.json.encode(WantLive("")))
        return silent_s

    def close(self) -> None:
        if self._link:
            self._link.socket.close()
            self._link = None


def _carry_on() -> None:
    """A command is not given up halfway, since its caller could not tell whether it was taken."""


_REFUSED_TOKEN = msgspec.json.encode(Reply(error=NO_TOKEN))

"""Mailboxes: each actor has an address, and behind it a pair of inproc ZeroMQ sockets."""

import itertools
import logging
from collections.abc import Callable
from typing import Any, Union

import msgspec
import trio
import zmq

from reprise.actors import addresses
from reprise.events.base import kinds
from reprise.events.messages import control, files, journal, kernel, ledger, refiner, session  # noqa: F401
from reprise.events.messages.base import Message, Reply

DEEP = 100_000  # the caps on cells, calls and children keep a mailbox far below this

encode = msgspec.json.Encoder().encode
decode: Callable[[bytes], Message] = msgspec.json.Decoder(Union[tuple(kinds(Message))]).decode  # noqa: UP007
logger = logging.getLogger(__name__)


class SocketPair:
    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", serial: int) -> None:
        self.pull = context.socket(zmq.PULL)
        self.push = context.socket(zmq.PUSH)
        self.pull.setsockopt(zmq.RCVHWM, 0)
        self.push.setsockopt(zmq.SNDHWM, 0)
        self.pull.bind(f"inproc://{serial}")
        self.push.connect(f"inproc://{serial}")


class Mailbox:
    """The queue of one actor.

    Senders and the receiver share a thread, so a sender wakes the receiver itself, which spares a trip through epoll.
    For the same reason a sender cannot wait for room, so a mailbox has no limit, and reports when it is very deep.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: str, serial: int) -> None:
        self.address = address
        self.askers: set[str] = set()  # the addresses that wait for this actor's answer
        self.interrupt: Callable[[Exception], None] | None = None  # set by the supervisor of its actor
        self._count = 0
        self._receiver = trio.lowlevel.ParkingLot()
        self._context = context
        self._serial = serial
        self._sockets: SocketPair | None = None  # made for the first message, since each holds a file open

    def put(self, message: Message) -> None:
        if self._sockets is None:
            self._sockets = SocketPair(self._context, self._serial)
        self._sockets.push.send(encode(message))
        self._count += 1
        if self._count % DEEP == 0:
            logger.warning("%s is %d messages behind", self.address, self._count)
        self._receiver.unpark()

    @property
    def empty(self) -> bool:
        return not self._count

    async def receive(self) -> Message:
        if self.empty:
            await self._receiver.park()
        else:
            await trio.lowlevel.checkpoint()
        self._count -= 1
        assert self._sockets
        return decode(self._sockets.pull.recv())

    def close(self) -> None:
        if self._sockets:
            self._sockets.push.close(linger=0)
            self._sockets.pull.close(linger=0)


class Post:
    """Carries messages between actors.

    Messages to one address arrive in the order in which they were sent, whoever sent them. An actor exists while it
    has something to do: a message to an address with no mailbox starts it.

    An `ask` is owed by the actor that was last given its message. If that actor ends first, the ask fails.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", start: Callable[[Mailbox], None]) -> None:
        self._context = context
        self._start = start
        self._serials = itertools.count()
        self._debtors: dict[str, Mailbox | None] = {}  # by the address of each open ask
        self.mailboxes: dict[str, Mailbox] = {}

    def is_running(self, address: str) -> bool:
        """Whether an actor is at this address now. One that is not has nothing under way, and mail starts it."""
        return address in self.mailboxes

    def running(self, kind: str) -> list[str]:
        """The ids of the sessions or trees for which an actor of this kind is running."""
        return [id for found, id in map(addresses.split, self.mailboxes) if found == kind]

    def supervised(self) -> list[str]:
        return [address for address, mailbox in self.mailboxes.items() if mailbox.interrupt]

    def interrupt(self, address: str, error: Exception) -> None:
        """End the actor at this address, if one runs, as if it had raised the error."""
        mailbox = self.mailboxes.get(address)
        if mailbox and mailbox.interrupt:
            mailbox.interrupt(error)

    def open(self, address: str) -> Mailbox:
        mailbox = Mailbox(self._context, address, next(self._serials))
        self.mailboxes[address] = mailbox
        return mailbox

    def seal(self, mailbox: Mailbox) -> None:
        """Give the mailbox no more mail. Its actor may still answer what it was asked."""
        if self.mailboxes.get(mailbox.address) is mailbox:
            del self.mailboxes[mailbox.address]

    def close(self, mailbox: Mailbox, reason: str = "") -> None:
        """The mailbox's actor has ended. Whatever it has not answered fails, with the reason if there is one."""
        self.seal(mailbox)
        mailbox.close()
        for asker in list(mailbox.askers):
            self._fail(asker, reason or f"{mailbox.address} ended before it answered")

    def wake(self, address: str) -> Mailbox:
        """The mailbox at this address, whose actor is started if it is not running."""
        if address not in self.mailboxes:
            self._start(self.open(address))
        return self.mailboxes[address]

    def send(self, address: str, message: Message) -> None:
        self._put(self.wake(address), message)

    def offer(self, address: str, message: Message) -> None:
        """Send only if an actor is running at that address."""
        if mailbox := self.mailboxes.get(address):
            self._put(mailbox, message)
        elif message.reply_to in self._debtors:
            self._fail(message.reply_to, f"{address} is not running")

    async def ask(self, address: str, message: Message) -> Any:
        """Send a message and return the value of its reply. Raises RepriseError if it is refused or never answered."""
        mailbox = self.open(f"asker/{next(self._serials)}")
        self._debtors[mailbox.address] = None
        try:
            self.send(address, msgspec.structs.replace(message, reply_to=mailbox.address))
            reply = await mailbox.receive()
        finally:
            self._assign(mailbox.address, None)
            del self._debtors[mailbox.address]
            self.close(mailbox)
        assert isinstance(reply, Reply)
        return reply.result()

    def _put(self, mailbox: Mailbox, message: Message) -> None:
        mailbox.put(message)
        if message.reply_to in self._debtors:
            self._assign(message.reply_to, mailbox)

    def _assign(self, asker: str, debtor: Mailbox | None) -> None:
        if earlier := self._debtors[asker]:
            earlier.askers.discard(asker)
        self._debtors[asker] = debtor
        if debtor:
            debtor.askers.add(asker)

    def _fail(self, asker: str, reason: str) -> None:
        """An asker reads only its first reply, so this does no harm to one that has just been answered."""
        self._assign(asker, None)
        self.mailboxes[asker].put(Reply(error=reason))

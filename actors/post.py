"""Mailboxes: each actor has an address, and behind it a pair of inproc ZeroMQ sockets."""

import itertools
from collections.abc import Callable
from typing import Any, Union

import msgspec
import trio
import zmq

from reprise.actors import addresses
from reprise.events.base import kinds
from reprise.events.messages import control, files, journal, kernel, ledger, refiner, session  # noqa: F401
from reprise.events.messages.base import Message, Reply

encode = msgspec.json.Encoder().encode
decode: Callable[[bytes], Message] = msgspec.json.Decoder(Union[tuple(kinds(Message))]).decode  # noqa: UP007


class Mailbox:
    """Senders and the receiver share a thread, so a sender wakes the receiver itself, which spares a trip through epoll."""

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", address: str, serial: int) -> None:
        self.address, self._count, self._receiver = address, 0, trio.lowlevel.ParkingLot()
        self._out, self._in = context.socket(zmq.PULL), context.socket(zmq.PUSH)
        self._out.setsockopt(zmq.RCVHWM, 0)
        self._in.setsockopt(zmq.SNDHWM, 0)
        self._out.bind(f"inproc://{serial}")
        self._in.connect(f"inproc://{serial}")

    def put(self, message: Message) -> None:
        self._in.send(encode(message))
        self._count += 1
        self._receiver.unpark()

    @property
    def empty(self) -> bool:
        return not self._count

    async def receive(self) -> Message:
        await (self._receiver.park() if self.empty else trio.lowlevel.checkpoint())
        self._count -= 1
        return decode(self._out.recv())

    def close(self) -> None:
        self._in.close(linger=0)
        self._out.close(linger=0)


class Post:
    """Messages to one address arrive in the order in which they were sent, whoever sent them.

    An actor exists while it has something to do: a message to an address with no mailbox starts it.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", start: Callable[[Mailbox], None]) -> None:
        self._context, self._start = context, start
        self._serials = itertools.count()
        self.mailboxes: dict[str, Mailbox] = {}

    def is_running(self, address: str) -> bool:
        """Whether an actor is at this address now. One that is not has nothing under way, and mail starts it."""
        return address in self.mailboxes

    def running(self, kind: str) -> list[str]:
        """The ids of the sessions or trees for which an actor of this kind is running."""
        return [id for found, id in map(addresses.split, self.mailboxes) if found == kind]

    def open(self, address: str) -> Mailbox:
        mailbox = self.mailboxes[address] = Mailbox(self._context, address, next(self._serials))
        return mailbox

    def close(self, mailbox: Mailbox) -> None:
        if self.mailboxes.get(mailbox.address) is mailbox:
            del self.mailboxes[mailbox.address]
        mailbox.close()

    def wake(self, address: str) -> Mailbox:
        if address not in self.mailboxes:
            self._start(self.open(address))
        return self.mailboxes[address]

    def send(self, address: str, message: Message) -> None:
        self.wake(address).put(message)

    def offer(self, address: str, message: Message) -> None:
        """Send only if somebody is there."""
        if mailbox := self.mailboxes.get(address):
            mailbox.put(message)

    async def ask(self, address: str, message: Message) -> Any:
        mailbox = self.open(f"asker/{next(self._serials)}")
        try:
            self.send(address, msgspec.structs.replace(message, reply_to=mailbox.address))
            reply = await mailbox.receive()
        finally:
            self.close(mailbox)
        assert isinstance(reply, Reply)
        return reply.result()

"""A ZeroMQ socket that trio can wait on."""

from collections.abc import Sequence

import trio
import zmq

# Plain numbers, since arithmetic on pyzmq's enums is slow.
_EVENTS = int(zmq.EVENTS)
_POLLIN = int(zmq.POLLIN)
_NOBLOCK = int(zmq.NOBLOCK)
_MORE = int(zmq.SNDMORE)


class Socket:
    """One task receives; any task sends. Sending never waits, so queues are bounded by the protocol above.

    The socket's descriptor is edge-triggered, and a send can eat the edge that the receiver is waiting for.
    So every send reads EVENTS again, and wakes the receiver itself if a message is there.
    """

    def __init__(self, context: "zmq.Context[zmq.Socket[bytes]]", kind: int) -> None:
        self.raw = context.socket(kind)
        self.raw.setsockopt(zmq.LINGER, 0)
        self.raw.setsockopt(zmq.SNDHWM, 0)
        self.raw.setsockopt(zmq.RECONNECT_IVL, 2)
        if kind == zmq.ROUTER:
            self.raw.setsockopt(zmq.ROUTER_MANDATORY, 1)
        self._fd = int(self.raw.getsockopt(zmq.FD))
        self._waiting: trio.CancelScope | None = None

    def ready(self) -> bool:
        """Whether a message is waiting."""
        events = int(self.raw.get(_EVENTS))
        return bool(events & _POLLIN)

    def send(self, frames: Sequence[bytes]) -> None:
        """Send one message. Raises zmq.ZMQError if there is no such peer."""
        try:
            for frame in frames[:-1]:
                self.raw.send(frame, _NOBLOCK | _MORE)
            self.raw.send(frames[-1], _NOBLOCK)
        finally:
            if self._waiting is not None and self.ready():
                self._waiting.cancel()

    async def receive(self) -> list[bytes]:
        if self.ready():
            await trio.lowlevel.checkpoint()
        while not self.ready():
            with trio.CancelScope() as self._waiting:
                try:
                    await trio.lowlevel.wait_readable(self._fd)
                finally:
                    self._waiting = None
        return self.raw.recv_multipart(_NOBLOCK)

    def close(self) -> None:
        trio.lowlevel.notify_closing(self._fd)
        self.raw.close()

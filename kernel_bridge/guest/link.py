"""A kernel's sockets. One thread owns them all, so that an interrupt can never cut a message in two."""

import contextlib
import os
import queue
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import zmq

from reprise.kernel_bridge.protocol import MAX_MESSAGE_BYTES, PORTS, new_session, serialize

Message = dict[str, Any]  # as Session makes it, plus "socket" and "sender"
_KINDS = {"shell": zmq.ROUTER, "iopub": zmq.PUB, "control": zmq.ROUTER, "hb": zmq.ROUTER}
_MORE = int(zmq.SNDMORE)


class Link:
    def __init__(self) -> None:
        self.session = new_session("unset")
        self._outbox: queue.SimpleQueue[tuple[str, list[bytes]]] = queue.SimpleQueue()

    def open(self, key: str, listeners: Sequence[int], on_message: Callable[[Message], None]) -> None:
        """`on_message` runs in the link's thread."""
        self.session.key, self.session.session = key.encode(), os.urandom(8).hex()
        self.pid = os.getpid()
        self._woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        context = zmq.Context()
        context.set(zmq.MAX_SOCKETS, 16)
        self._sockets = {name: context.socket(_KINDS[name]) for name in PORTS}
        for (name, socket), fd in zip(self._sockets.items(), listeners, strict=True):
            socket.setsockopt(zmq.SNDHWM, 0)
            socket.setsockopt(zmq.USE_FD, fd)
            socket.bind(f"ipc://{name}")
        self.thread = threading.Thread(target=self._run, args=[on_message], name="reprise-link", daemon=True)
        self.thread.start()

    def send(self, socket: str, to: list[bytes], kind: str, content: Message, parent: Message | None = None) -> None:
        """Safe in any thread. Raises if the content is not JSON or is too large."""
        _, frames = serialize(self.session, kind, content, to, parent)
        if len(frames[-1]) > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message may hold {MAX_MESSAGE_BYTES:,} bytes, and this has {len(frames[-1]):,}")
        self._outbox.put((socket, frames))
        with contextlib.suppress(BlockingIOError):  # the thread has wake-ups enough
            os.write(self._wake, b".")

    def reply(self, request: Message, content: Message) -> None:
        kind = request["msg_type"].replace("_request", "_reply")
        self.send(request["socket"], request["sender"], kind, {"status": "ok"} | content, request)

    def _run(self, on_message: Callable[[Message], None]) -> None:
        names = {socket: name for name, socket in self._sockets.items() if name != "iopub"}
        poller = zmq.Poller()
        for source in *names, self._woken:
            poller.register(source, zmq.POLLIN)
        try:
            while True:
                for source, _ in poller.poll():
                    if source not in names:
                        os.read(self._woken, 4096)
                        while not self._outbox.empty():
                            name, frames = self._outbox.get()
                            for frame in frames[:-1]:
                                self._sockets[name].send(frame, _MORE)
                            self._sockets[name].send(frames[-1])
                    elif names[source] == "hb":
                        source.send_multipart(source.recv_multipart())
                    else:
                        sender, parts = self.session.feed_identities(source.recv_multipart())
                        on_message(self.session.deserialize(parts) | {"socket": names[source], "sender": sender})
        except BaseException:  # without this thread the kernel could only hang
            traceback.print_exc()
            os._exit(1)

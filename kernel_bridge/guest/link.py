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

JupyterMessage = dict[str, Any]  # as Session makes it, plus "socket" and "sender"
_KINDS = {"shell": zmq.ROUTER, "iopub": zmq.PUB, "control": zmq.ROUTER, "hb": zmq.ROUTER}
_MORE = int(zmq.SNDMORE)


class Link:
    def __init__(self) -> None:
        self.session = new_session("unset")
        self._outbox: queue.SimpleQueue[tuple[str, list[bytes]]] = queue.SimpleQueue()

    def open(self, key: str, listeners: Sequence[int], on_message: Callable[[JupyterMessage], None]) -> None:
        """Start serving on these listening sockets, one for each port. `on_message` runs in the link's thread."""
        self.session.key = key.encode()
        self.session.session = os.urandom(8).hex()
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

    def send(
        self, socket: str, to: list[bytes], kind: str, content: JupyterMessage, parent: JupyterMessage | None = None
    ) -> None:
        """Send a message, from any thread. Raises if the content is not JSON or is too large."""
        _, frames = serialize(self.session, kind, content, to, parent)
        size = len(frames[-1])
        if size > MAX_MESSAGE_BYTES:
            raise ValueError(f"a message may hold {MAX_MESSAGE_BYTES:,} bytes, and this has {size:,}")
        self._outbox.put((socket, frames))
        with contextlib.suppress(BlockingIOError):  # the thread has wake-ups enough
            os.write(self._wake, b".")

    def reply(self, request: JupyterMessage, content: JupyterMessage) -> None:
        kind = request["msg_type"].replace("_request", "_reply")
        self.send(request["socket"], request["sender"], kind, {"status": "ok"} | content, request)

    def _run(self, on_message: Callable[[JupyterMessage], None]) -> None:
        names = {socket: name for name, socket in self._sockets.items() if name != "iopub"}
        poller = zmq.Poller()
        for source in *names, self._woken:
            poller.register(source, zmq.POLLIN)
        try:
            while True:
                for source, _ in poller.poll():
                    if source in names:
                        self._receive(names[source], on_message)
                    else:
                        self._flush_outbox()
        except BaseException:  # without this thread the kernel could only hang
            traceback.print_exc()
            os._exit(1)

    def _receive(self, name: str, on_message: Callable[[JupyterMessage], None]) -> None:
        socket = self._sockets[name]
        frames = socket.recv_multipart()
        if name == "hb":
            socket.send_multipart(frames)
            return
        sender, parts = self.session.feed_identities(frames)
        message = self.session.deserialize(parts)
        on_message(message | {"socket": name, "sender": sender})

    def _flush_outbox(self) -> None:
        os.read(self._woken, 4096)
        while not self._outbox.empty():
            name, frames = self._outbox.get()
            socket = self._sockets[name]
            for frame in frames[:-1]:
                socket.send(frame, _MORE)
            socket.send(frames[-1])

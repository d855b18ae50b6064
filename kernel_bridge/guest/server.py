"""The kernel's main loop: one request at a time, from the host or from any Jupyter client."""

import asyncio
import contextlib
import faulthandler
import gc
import io
import os
import platform
import random
import signal
import site
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Iterator

import msgspec

from reprise.events.values import Snapshot
from reprise.kernel_bridge.guest import host, shell
from reprise.kernel_bridge.guest.cells import Cells
from reprise.kernel_bridge.guest.libraries import Libraries
from reprise.kernel_bridge.guest.link import Message
from reprise.kernel_bridge.guest.variables import Variables
from reprise.kernel_bridge.protocol import FRESH_LINE, HOST, Setup, serialize

_INFO = {
    "protocol_version": "5.3",
    "implementation": "reprise",
    "implementation_version": "1",
    "banner": "Reprise",
    "language_info": {"name": "python", "version": platform.python_version(), "file_extension": ".py"},
}
_MAX_STREAM_BYTES = 2_000_000
_WARM_UP = "def f(x):\n    return [x, {'a': 1.0}]\nf(None)", "x = 1", "x", "import asyncio; await asyncio.sleep(0)"


def _stream(fd: int) -> io.TextIOWrapper:
    """Unbuffered, so that output is in order with that of subprocesses, and survives a crash."""
    return io.TextIOWrapper(io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True)


class Server:
    """Built once in the fork parent; `serve` runs in each kernel."""

    def __init__(self) -> None:
        self._shell = shell.build()
        self._requests: deque[Message] = deque()
        preloaded = dict(self._shell.user_ns)
        self._cells = Cells(self._shell)
        for code in _WARM_UP * 10:  # lazy imports and specialised bytecode are then shared by all kernels
            self._cells.run(code)
            host.link.session.deserialize(serialize(host.link.session, "warm_up", {"code": code}, [HOST])[1][2:])
        asyncio.SelectorEventLoop.close(self._cells.loop)
        for name in self._shell.user_ns.keys() - preloaded.keys():
            del self._shell.user_ns[name]

    def serve(self, setup: Setup, notifier: int, *listeners: int) -> None:
        sys.stdout, sys.stderr = map(_stream, (1, 2))
        sys.__stdout__, sys.__stderr__ = sys.stdout, sys.stderr  # type: ignore[misc]
        faulthandler.enable(2, all_threads=False)
        random.seed(setup.seed)
        sys.meta_path.insert(0, Libraries(setup.seed))
        tempfile.tempdir = None
        time.tzset()
        if setup.packages:  # after the standard library, and before what Reprise happens to have
            sites = (index for index, entry in enumerate(sys.path) if entry.endswith("-packages"))
            sys.path.insert(next(sites, len(sys.path)), setup.packages)
            site.addsitedir(setup.packages)
        sys.path.append("")
        sys.argv = [""]
        gc.freeze()  # when collections run must not depend on what the warden did before
        self._cells = Cells(self._shell)
        self._variables = Variables(self._shell.user_ns, notifier)
        host.attach(setup)
        host.link.open(setup.key, listeners, self._on_message)
        while True:
            self._cells.idle()
            while self._requests:
                self._handle(self._requests.popleft())

    def _on_message(self, message: Message) -> None:
        if message["msg_type"] == "host_answer":
            host.settle(**message["content"])
        elif message["msg_type"] == "interrupt_request":
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
            host.link.reply(message, {})
        else:
            self._requests.append(message)
            self._cells.wake()

    def _handle(self, request: Message) -> None:
        if request["msg_type"] == "snapshot_request":
            return self._variables.snapshot(request["content"]["name"])
        with contextlib.nullcontext() if request["sender"] == [HOST] else self._on_iopub(request):
            try:
                reply = self._answer(request["msg_type"], request["content"])
            except Exception as error:
                reply = {"status": "error", "ename": type(error).__name__, "evalue": f"{error!r}", "traceback": []}
        host.link.reply(request, reply)

    def _answer(self, kind: str, content: Message) -> Message:
        match kind:
            case "execute_request":
                return self._execute(content["code"])
            case "kernel_info_request":
                return _INFO
            case "shutdown_request":
                threading.Timer(0.1, os._exit, [0]).start()  # time for the reply to leave
                return {"restart": False}
            case "restore_request":
                return {"failed": self._variables.restore(msgspec.convert(content["snapshot"], Snapshot))}
            case "bind_request":
                self._variables.bind(**content)
                return {}
            case "busy_request":
                return {"busy": self._busy(), "saving": bool(self._variables.savers)}
        raise NotImplementedError(kind)

    def _execute(self, code: str) -> Message:
        os.set_blocking(1, True)  # some programs leave the shared pipe non-blocking, which would drop output
        sys.stdout = _stream(1) if getattr(sys.stdout, "closed", False) else sys.stdout
        sys.stderr = _stream(2) if getattr(sys.stderr, "closed", False) else sys.stderr
        streams = sys.stdout, sys.stderr
        error = self._cells.run(code)
        for stream in sys.stdout, sys.stderr:  # the cell may have put buffered ones in their place
            with contextlib.suppress(Exception):
                stream.flush()
        if error is not None:  # it did not get as far as putting them back
            sys.stdout, sys.stderr = streams
        if os.getpid() != host.link.pid:  # the cell forked, and this is the child
            os._exit(error is not None)
        images, self._shell.images = self._shell.images, []
        reply = {"execution_count": self._shell.execution_count, "images": msgspec.to_builtins(images)}
        self._shell.execution_count += 1
        if error is not None:
            return reply | {"status": "error", "ename": type(error).__name__, "evalue": "", "traceback": []}
        return reply

    def _busy(self) -> bool:
        ours = {threading.main_thread(), host.link.thread, *self._variables.savers.values()}
        # asyncio's own workers idle for ever, and work only for a task.
        threads = [t for t in threading.enumerate() if t not in ours and not t.name.startswith(("asyncio_", "Dummy"))]
        return bool(threads or asyncio.all_tasks(self._cells.loop))

    @contextlib.contextmanager
    def _on_iopub(self, request: Message) -> Iterator[None]:
        """A Jupyter client cannot read the host's pipe, so its request's output is gathered and published."""
        pipe, offset = os.dup(1), 0

        def publish(kind: str, content: Message) -> None:
            nonlocal offset
            while data := os.pread(file.fileno(), _MAX_STREAM_BYTES, offset):
                offset += len(data)
                text = data.decode(errors="replace").replace(FRESH_LINE, "")
                host.link.send("iopub", [], "stream", {"name": "stdout", "text": text}, request)
            host.link.send("iopub", [], kind, content, request)

        with tempfile.TemporaryFile() as file:
            publish("status", {"execution_state": "busy"})
            for fd in 1, 2:
                os.dup2(file.fileno(), fd)
            self._shell.publish = publish
            try:
                yield
            finally:
                self._shell.publish = None
                for fd in 1, 2:
                    os.dup2(pipe, fd)
                os.close(pipe)
                publish("status", {"execution_state": "idle"})

"""The fork parent: a warm, single-threaded process from which every warden, and so every kernel, descends.

Its stdin is a socket to the daemon, on which each byte carries one warden's descriptors. It reads nothing else, so
no kernel inherits another tree's data.
"""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import traceback

from reprise.kernel_bridge.guest.server import Server
from reprise.kernel_bridge.guest.ward import fork
from reprise.kernel_bridge.guest.warden import Warden
from reprise.kernel_bridge.protocol import MAX_FDS


def _fill_heap() -> None:
    """Use up malloc's free scraps. Each that a kernel took would copy a whole shared page: 0.5 MB in all."""
    malloc = ctypes.CDLL(None).malloc
    for size in 4096, 2048, 1024, 640, 256, 128, 64, 32, 16:
        for _ in range(60 if size > 512 else 200):
            malloc(size)


def main() -> None:
    gc.disable()  # until the freeze: freed objects would leave holes that each kernel then copies pages to fill
    daemon = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = Server()
    os.environ.clear()
    _fill_heap()
    gc.freeze()
    gc.enable()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError):  # the daemon is gone
        while fds := socket.recv_fds(daemon, 1, MAX_FDS)[1]:
            try:
                if fork() == 0:
                    try:
                        daemon.close()
                        Warden(server, *fds).run()
                    except BaseException:
                        traceback.print_exc()
                    finally:
                        os._exit(1)
            except OSError as error:
                os.write(fds[2], f"{error.strerror}\n".encode())
            for fd in fds:
                os.close(fd)
            daemon.send(b".")


if __name__ == "__main__":
    main()

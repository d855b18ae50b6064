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

from reprise.kernel_bridge.guest import warden
from reprise.kernel_bridge.guest.server import Server


def main() -> None:
    # With one thread there is nothing for os.fork's hooks to repair, and they would copy 0.6 MB into every warden.
    fork = ctypes.PyDLL(None).fork
    gc.disable()  # until the fork: freed objects would leave holes that each kernel then copies pages to fill
    daemon = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    server = Server()
    gc.freeze()
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with contextlib.suppress(ConnectionError):  # the daemon is gone
        while fds := socket.recv_fds(daemon, 1, 16)[1]:
            if (pid := fork()) == 0:
                try:
                    daemon.close()
                    warden.main(server, *fds)
                except BaseException:
                    traceback.print_exc()
                finally:
                    os._exit(1)
            if pid < 0:
                os.write(fds[1], b"No new process can be started: the system is short of memory or processes.\n")
            for fd in fds:
                os.close(fd)
            daemon.send(b".")


if __name__ == "__main__":
    main()

"""A program that makes the proxy's sockets. One stays in the network where it was made, whoever holds it.

It reads a ticket and the addresses from stdin, and sends the sockets over the descriptor that its
argument names.
"""

import socket
import sys

import msgspec

from reprise.kernel_bridge.sandbox import entry

ListenRequest = tuple[entry.Ticket, list[tuple[str, int]]]


def main() -> None:
    ticket, addresses = msgspec.json.decode(sys.stdin.buffer.read(), type=ListenRequest)
    entry.join_network(ticket)
    fds = []
    for host, port in addresses:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        fds.append(listener.detach())
    daemon = socket.socket(fileno=int(sys.argv[1]))
    socket.send_fds(daemon, [b"."], fds)


if __name__ == "__main__":
    main()

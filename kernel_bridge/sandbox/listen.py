"""A program that makes the proxy's sockets. One stays in the network where it was made, whoever holds it."""

import socket
import sys

import msgspec

from reprise.kernel_bridge.sandbox import entry


def main() -> None:
    ticket, addresses = msgspec.json.decode(sys.stdin.buffer.read(), type=tuple[entry.Ticket, list[tuple[str, int]]])
    entry.join_network(ticket)
    made = [socket.create_server(at, family=socket.AF_INET6 if ":" in at[0] else socket.AF_INET) for at in addresses]
    socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [listener.fileno() for listener in made])


if __name__ == "__main__":
    main()

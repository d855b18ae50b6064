"""The proxy of `--allow-host`. It listens on the sandbox's private loopback, and connects from the host."""

import re
import socket
import sys
from collections import deque

import h11
import msgspec
import trio

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.sandbox import allow_list, entry, listen
from reprise.kernel_bridge.sandbox.relay import IDLE_S, MAX_HEAD_BYTES, Peer, both_ways, passed_on

ADDRESS = ("127.0.0.1", 31280)
DIRECT = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8"
MAX_CONNECTIONS = 128
MAX_HINTS = 3
START_S = 30
CONNECT_S = 10
URL = re.compile(r"(?i:http)://(?P<authority>[^/?]+)/?(?P<rest>.*)")
BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, h11.ProtocolError, OSError)


class ProxyRefusal(Exception):
    """The proxy will not carry a connection."""

    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status
        self.why = why


class Proxy:
    def __init__(self, allowed: allow_list.AllowList) -> None:
        self._allowed = allowed
        self._forwards = allowed.loopback()
        self._listeners: list[trio.SocketListener] = []
        self._serving = trio.CancelScope()
        self._slots = trio.CapacityLimiter(MAX_CONNECTIONS)
        self._refusals: deque[str] = deque(maxlen=MAX_HINTS)
        self.environ = _proxy_variables()

    async def listen(self, ticket: entry.Ticket) -> None:
        """Open the proxy's port and the forwarded ones in the sandbox."""
        addresses = [ADDRESS, *self._forwards]
        with trio.move_on_after(START_S):
            for fd in await _listen_inside(ticket, addresses):
                listener = trio.socket.socket(fileno=fd)
                self._listeners.append(trio.SocketListener(listener))
            return
        raise RepriseError(f"The proxy of --allow-host did not start in {START_S} s. Try again.")

    async def serve(self) -> None:
        """Carry connections until `close`."""
        with self._serving:
            await trio.serve_listeners(self._handle, self._listeners)

    def close(self) -> None:
        self._serving.cancel()

    def explain(self) -> str:
        """What was refused since the last call."""
        distinct = dict.fromkeys(self._refusals)
        self._refusals.clear()
        return " ".join(distinct)

    async def _handle(self, stream: trio.SocketStream) -> None:
        with trio.move_on_after(START_S) as idle:
            try:
                await self._admit(Peer(stream, h11.SERVER, idle))
            except* BROKEN:
                pass  # one side hung up or spoke nonsense, and the other sees the connection close

    async def _admit(self, client: Peer) -> None:
        if not self._slots.available_tokens:
            why = f"The proxy takes {MAX_CONNECTIONS} connections at once."
            await self._refuse(client, 503, why)
            return
        async with self._slots:
            try:
                await self._carry(client)
            except ProxyRefusal as refusal:
                await self._refuse(client, refusal.status, refusal.why)

    async def _refuse(self, client: Peer, status: int, why: str) -> None:
        self._refusals.append(why)
        if client.stream.socket.getsockname() != ADDRESS:
            return  # a forwarded port need not speak HTTP
        headers = [
            ("Content-Type", "text/plain"),
            ("Content-Length", str(len(why))),
            ("Connection", "close"),
        ]
        await client.send(h11.Response(status_code=status, reason=why, headers=headers))
        await client.send(h11.Data(why.encode()))

    async def _carry(self, client: Peer) -> None:
        address, port, *_ = client.stream.socket.getsockname()
        forwarded_to = self._forwards.get((address, port))
        if forwarded_to:
            host = forwarded_to
            request = None
        else:
            host, port, request = await _destination(client)
        async with await self._connect(host, port, client.idle) as stream:
            server = Peer(stream, h11.CLIENT, client.idle)
            if request:
                await server.send(request)
                await both_ways(Peer.relay, client, server)
                return
            if not forwarded_to:  # it asked for a tunnel
                await client.send(h11.Response(status_code=200, headers=[]))
            await both_ways(Peer.pour, client, server)

    async def _connect(self, host: str, port: int, idle: trio.CancelScope) -> trio.SocketStream:
        """Connect to a host, if it is allowed.

        An unlisted name is not even looked up, and the address that was checked is the one that is used.
        """
        if not self._allowed.names(host, port):
            flag = allow_list.flag(host, port)
            raise ProxyRefusal(403, f"The sandbox bars {host}; {flag} would allow it.")
        idle.relative_deadline = IDLE_S
        found = await _look_up(host, port)
        admitted = [address for address in found if self._allowed.admits(address, port)]
        if not admitted:
            flag = allow_list.flag(found[0], port)
            raise ProxyRefusal(403, f"{host} has a private address; {flag} would allow it.")
        why = "timed out"
        for address in admitted:
            with trio.move_on_after(CONNECT_S):
                try:
                    return await trio.open_tcp_stream(address, port)
                except OSError:
                    why = "no connection"
        raise ProxyRefusal(502, f"The proxy cannot reach {host}, port {port}: {why}.")


def _proxy_variables() -> dict[str, str]:
    """The environment variables that send programs to the proxy."""
    host, port = ADDRESS
    url = f"http://{host}:{port}"
    lower = {"http_proxy": url, "https_proxy": url, "all_proxy": url, "no_proxy": DIRECT}
    upper = {name.upper(): value for name, value in lower.items()}
    return lower | upper | {"NODE_USE_ENV_PROXY": "1"}


async def _listen_inside(ticket: entry.Ticket, addresses: list[tuple[str, int]]) -> list[int]:
    """Listening sockets in the sandbox's network. Another process makes them, as one with threads cannot enter."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        done = await trio.run_process(
            [sys.executable, "-P", "-m", listen.__name__, str(theirs.fileno())],
            stdin=msgspec.json.encode((ticket, addresses)),
            pass_fds=[theirs.fileno()],
            capture_stderr=True,
            check=False,
            cwd="/",
        )
        if done.returncode:
            errors = done.stderr.decode(errors="replace").strip()
            why = errors.rpartition("\n")[2]
            raise RepriseError(f"--allow-host cannot listen in the sandbox: {why}")
        ours.setblocking(False)  # they have been sent by now
        _, fds, _, _ = socket.recv_fds(ours, 1, len(addresses))
    return fds


async def _look_up(host: str, port: int) -> list[str]:
    """A host's addresses."""
    try:
        found = await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise ProxyRefusal(502, f"The proxy cannot look up {host} (error {error.errno}).") from None
    return [str(address[0]) for *_, address in found]


async def _destination(client: Peer) -> tuple[str, int, h11.Request | None]:
    """The host and port that a client asks for, and the request to send there unless it wants a tunnel."""
    try:
        request = await client.receive()
        if not isinstance(request, h11.Request):
            raise trio.BrokenResourceError
        if request.method == b"CONNECT":
            host, port = allow_list.split(request.target.decode())
            return host, port, None
        return _for_server(request)
    except (ValueError, h11.RemoteProtocolError) as error:
        status = getattr(error, "error_status_hint", 400)
        why = f"The proxy takes CONNECT HOST:PORT or an http:// URL, with up to {MAX_HEAD_BYTES:,} bytes of headers."
        raise ProxyRefusal(status, why) from None


def _for_server(request: h11.Request) -> tuple[str, int, h11.Request]:
    """The host and port of a request for a whole URL, and the request as that server expects it."""
    url = URL.fullmatch(request.target.decode())
    if not url:
        raise ValueError("that is not an http:// URL")
    host, port = allow_list.split(url["authority"])
    rewritten = h11.Request(
        method=request.method,
        target="/" + url["rest"],
        headers=[(b"Host", url["authority"].encode()), *passed_on(request)],
    )
    return host, port or 80, rewritten

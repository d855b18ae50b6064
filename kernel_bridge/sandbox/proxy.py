"""The proxy of `--allow-host`. It listens on the sandbox's private loopback, and connects from the host."""

import contextlib
import re
import socket
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import h11
import msgspec
import trio

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.sandbox import allow_list, entry, listen

ADDRESS = ("127.0.0.1", 31280)
DIRECT = "localhost,127.0.0.1,::1,0.0.0.0,127.0.0.0/8"
MAX_CONNECTIONS, MAX_HEAD_BYTES, MAX_HINTS = 128, 65_536, 3
START_S, CONNECT_S, IDLE_S = 30, 10, 600
HOP_BY_HOP = re.compile(rb"connection|keep-alive|proxy-.*|te|upgrade|host")
BROKEN = (trio.BrokenResourceError, trio.ClosedResourceError, h11.ProtocolError, OSError)


class Refusal(Exception):
    """Holds an HTTP status and a sentence."""


class Peer:
    """One side of a connection, which ends when neither side has sent anything for a while."""

    def __init__(self, stream: trio.SocketStream, role: Any, idle: trio.CancelScope) -> None:
        self.stream, self.http, self.idle = stream, h11.Connection(role, MAX_HEAD_BYTES), idle

    async def receive(self) -> Any:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.stream.receive_some(MAX_HEAD_BYTES // 4))
        return event

    async def send(self, event: h11.Event) -> None:
        await self.stream.send_all(self.http.send(event) or b"")

    async def relay(self, to: "Peer") -> None:
        """The rest of one HTTP message."""
        while to.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            event, self.idle.relative_deadline = await self.receive(), IDLE_S
            if isinstance(event, h11.Response):
                event = h11.Response(status_code=event.status_code, reason=event.reason, headers=_passed_on(event))
            await to.send(event)

    async def pour(self, to: "Peer") -> None:
        await to.stream.send_all(self.http.trailing_data[0])
        async for data in self.stream:
            self.idle.relative_deadline = IDLE_S
            await to.stream.send_all(data)
        await to.stream.send_eof()


def _passed_on(head: h11.Request | h11.Response) -> list[tuple[bytes, bytes]]:
    """A connection serves one request, as the next could be for another host."""
    kept = [pair for pair in head.headers.raw_items() if not HOP_BY_HOP.fullmatch(pair[0].lower())]
    return [*kept, (b"Connection", b"close")]


async def _both_ways(move: Callable[[Peer, Peer], Awaitable[None]], client: Peer, server: Peer) -> None:
    async def upload() -> None:
        with contextlib.suppress(trio.BrokenResourceError):  # a server may answer without reading it all
            await move(client, server)

    async with trio.open_nursery() as tasks:
        tasks.start_soon(upload)
        await move(server, client)


class Proxy:
    def __init__(self, allowed: allow_list.AllowList) -> None:
        self._allowed, self._forwards = allowed, allowed.loopback()
        self._listeners: list[trio.SocketListener] = []
        self._serving, self._slots = trio.CancelScope(), trio.CapacityLimiter(MAX_CONNECTIONS)
        self._refusals: deque[str] = deque(maxlen=MAX_HINTS)
        urls = dict.fromkeys(("http_proxy", "https_proxy", "all_proxy"), "http://{}:{}".format(*ADDRESS))
        lower = urls | {"no_proxy": DIRECT}
        self.environ = lower | {name.upper(): value for name, value in lower.items()} | {"NODE_USE_ENV_PROXY": "1"}

    async def listen(self, ticket: entry.Ticket) -> None:
        """A process with threads cannot enter the sandbox's network, so another makes the sockets there."""
        addresses = [ADDRESS, *self._forwards]
        ours, theirs = socket.socketpair()
        with ours, theirs, trio.move_on_after(START_S):
            command = [sys.executable, "-P", "-m", listen.__name__, str(theirs.fileno())]
            request = msgspec.json.encode((ticket, addresses))
            done = await trio.run_process(
                command, stdin=request, pass_fds=[theirs.fileno()], capture_stderr=True, check=False, cwd="/"
            )
            if done.returncode:
                why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                raise RepriseError(f"--allow-host cannot listen in the sandbox: {why}")
            for fd in socket.recv_fds(ours, 1, len(addresses))[1]:
                self._listeners.append(trio.SocketListener(trio.socket.socket(fileno=fd)))
            return
        raise RepriseError(f"The proxy of --allow-host did not start in {START_S} s. Try again.")

    async def serve(self) -> None:
        with self._serving:
            await trio.serve_listeners(self._handle, self._listeners)

    def close(self) -> None:
        self._serving.cancel()

    def explain(self) -> str:
        """What was refused since the last call."""
        return " ".join(dict.fromkeys(self._refusals.popleft() for _ in range(len(self._refusals))))

    async def _handle(self, stream: trio.SocketStream) -> None:
        with trio.move_on_after(START_S) as idle:
            try:
                client, (address, port, *_) = Peer(stream, h11.SERVER, idle), stream.socket.getsockname()
                if not self._slots.available_tokens:
                    return await self._refuse(client, 503, f"The proxy takes {MAX_CONNECTIONS} connections at once.")
                async with self._slots:
                    try:
                        await self._carry(client, self._forwards.get((address, port)), port)
                    except Refusal as refusal:
                        await self._refuse(client, *refusal.args)
            except* BROKEN:
                pass  # one side hung up or spoke nonsense, and the other sees the connection close

    async def _refuse(self, client: Peer, status: int, why: str) -> None:
        self._refusals.append(why)
        if client.stream.socket.getsockname() == ADDRESS:  # a forwarded port need not speak HTTP
            headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(why))), ("Connection", "close")]
            await client.send(h11.Response(status_code=status, reason=why, headers=headers))
            await client.send(h11.Data(why.encode()))

    async def _carry(self, client: Peer, host: str | None, port: int) -> None:
        head = None
        if not host:
            host, port, head = await _destination(client)
        async with await self._connect(host, port, client.idle) as stream:
            server = Peer(stream, h11.CLIENT, client.idle)
            if head:
                await server.send(head)
            elif client.http.their_state is not h11.IDLE:
                await client.send(h11.Response(status_code=200, headers=[]))
            await _both_ways(Peer.relay if head else Peer.pour, client, server)

    async def _connect(self, host: str, port: int, idle: trio.CancelScope) -> trio.SocketStream:
        """An unlisted name is not even looked up, and the address that was checked is the one that is used."""
        if not self._allowed.names(host, port):
            raise Refusal(403, f"The sandbox bars {host}; {allow_list.flag(host, port)} would allow it.")
        idle.relative_deadline, why = IDLE_S, "timed out"
        try:
            found = [str(info[4][0]) for info in await trio.socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
        except OSError as error:
            raise Refusal(502, f"The proxy cannot look up {host} (error {error.errno}).") from None
        if not (admitted := [address for address in found if self._allowed.admits(address, port)]):
            raise Refusal(403, f"{host} has a private address; {allow_list.flag(found[0], port)} would allow it.")
        for address in admitted:
            with trio.move_on_after(CONNECT_S):
                try:
                    return await trio.open_tcp_stream(address, port)
                except OSError:
                    why = "no connection"
        raise Refusal(502, f"The proxy cannot reach {host}, port {port}: {why}.")


async def _destination(client: Peer) -> tuple[str, int, h11.Request | None]:
    """The host and port that a client asks for, and the request to send there unless it wants a tunnel."""
    try:
        if not isinstance(request := await client.receive(), h11.Request):
            raise trio.BrokenResourceError
        if request.method == b"CONNECT":
            return *allow_list.split(request.target.decode()), None
        if not (url := re.fullmatch(r"(?i:http)://([^/?]+)/?(.*)", request.target.decode())):
            raise ValueError
        (host, port), headers = allow_list.split(url[1]), [(b"Host", url[1].encode()), *_passed_on(request)]
        return host, port or 80, h11.Request(method=request.method, target=f"/{url[2]}", headers=headers)
    except (ValueError, h11.RemoteProtocolError) as error:
        why = f"The proxy takes CONNECT HOST:PORT or an http:// URL, with up to {MAX_HEAD_BYTES:,} bytes of headers."
        raise Refusal(getattr(error, "error_status_hint", 400), why) from None

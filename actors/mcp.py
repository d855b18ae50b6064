"""The actor that holds one tree's connections to MCP servers and to its environment. Kernels see only answers."""

import contextlib
import importlib
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Mapping
from typing import IO, Any, NamedTuple

import trio

from reprise.actors import addresses
from reprise.actors.post import Mailbox
from reprise.actors.runtime import Runtime
from reprise.events.errors import RepriseError, first_cause
from reprise.events.host_calls import CallMcp
from reprise.events.kernel import McpAnswered
from reprise.events.mcp import ENVIRONMENT, Server, servers_in
from reprise.events.messages.files import McpCall
from reprise.events.messages.session import Deliver
from reprise.events.nesting import TOO_DEEP, too_deep
from reprise.events.text import clean, shorten
from reprise.events.text.units import format_duration

CONNECT_S = 120.0
LIST_S = 120.0  # for all the pages of a server's tools
# A cell's timeout ends the calls that it awaits. One that it left running gets this long, or that timeout if longer.
CALL_S = 6 * 3600.0
NAP_S = 5.0
MAX_PAGES = 100
_DISCONNECTED = re.compile(r"connection closed|session (terminated|not found|expired|id)", re.IGNORECASE)
_PASSED_ON = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER")


class McpConnection(NamedTuple):
    client: Any
    server: Server  # the settings that it was made with
    scope: trio.CancelScope  # cancelling it ends the connection


class McpActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, tree: str) -> None:
        self.runtime = runtime
        self.mailbox = mailbox
        self.tree = tree
        self.connections: dict[str, McpConnection] = {}  # by the server's name
        self.connecting = defaultdict[str, trio.Lock](trio.Lock)
        self.calls: dict[tuple[str, int], trio.CancelScope] = {}  # by session and ticket
        self.acting = trio.Lock()  # an environment takes one call at a time

    async def run(self) -> None:
        """Serve for as long as any session of the tree is running, since a server may hold state."""
        async with trio.open_nursery() as self.tasks:
            while True:
                with trio.move_on_after(NAP_S) as nap:
                    message = await self.mailbox.receive()
                    assert isinstance(message, McpCall)
                    self.take(message)
                if nap.cancelled_caught and self.mailbox.empty and not self.tree_is_running():
                    self.runtime.post.close(self.mailbox)  # mail that comes while the servers end starts a new actor
                    self.tasks.cancel_scope.cancel()
                    return

    def tree_is_running(self) -> bool:
        rows = self.runtime.log.sessions(tree=self.tree)
        return any(self.runtime.post.is_running(addresses.session(row.id)) for row in rows)

    def take(self, message: McpCall) -> None:
        key = message.session, message.ticket
        if message.call:
            self.calls[key] = trio.CancelScope()
            self.tasks.start_soon(self.serve, message, message.call, self.calls[key])
        elif key in self.calls:
            self.calls[key].cancel()

    async def serve(self, message: McpCall, call: CallMcp, scope: trio.CancelScope) -> None:
        """Make one call, and give its session exactly one answer."""
        ticket = message.ticket
        limit_s = max(CALL_S, self.runtime.log.config(message.session).cell_timeout_s + NAP_S)
        answer = McpAnswered(ticket, None, "the call was cancelled, and its outcome is unknown")
        with scope, trio.move_on_after(limit_s) as limit:
            answer = await self.answer(ticket, call, message.workspace)
        if limit.cancelled_caught:
            reason = f"the call had no answer in {format_duration(limit_s)}, and its outcome is unknown"
            answer = McpAnswered(ticket, None, reason)
        self.calls.pop((message.session, ticket), None)
        self.runtime.post.offer(addresses.session(message.session), Deliver([answer]))

    async def answer(self, ticket: int, call: CallMcp, workspace: str) -> McpAnswered:
        try:
            if call.server == ENVIRONMENT:
                value = await self.act(call)
            else:
                value = await self.ask(call, workspace)
            if too_deep(value):
                raise RepriseError(f"the call was made, but its result {TOO_DEEP}")
            return McpAnswered(ticket, value)
        except RepriseError as refusal:
            reason = str(refusal)
        except Exception as fault:
            cause = str(first_cause(fault))
            reason = f"the MCP server {call.server} failed: {cause}"
            if _DISCONNECTED.search(cause):
                self.disconnect(call.server)
        return McpAnswered(ticket, None, clean(reason))

    def disconnect(self, name: str) -> None:
        """End the connection to a server. The next call makes a new one."""
        if connection := self.connections.pop(name, None):
            connection.scope.cancel()

    async def act(self, call: CallMcp) -> Any:
        """Call the environment of an eval."""
        async with self.acting:  # a call that is cancelled while it waits here never runs
            environment = self.runtime.environments.get(self.tree)
            if not environment:
                raise RepriseError("the environment is gone: it lasts only as long as its attempt")
            return await self.runtime.blocking(environment, call)

    async def ask(self, call: CallMcp, workspace: str) -> Any:
        """Call a server's tool. A call that names no tool lists them."""
        client = await self.client(call.server, workspace)
        if call.tool:
            result = await client.call_tool(call.tool, call.arguments)
            return result.model_dump(mode="json", exclude_none=True)
        with trio.move_on_after(LIST_S):
            return await _list_tools(client)
        raise RepriseError(f"the MCP server {call.server} did not list its tools in {format_duration(LIST_S)}")

    async def client(self, name: str, workspace: str) -> Any:
        """Return the client of a server. Connect if there is none, or if the server's settings have changed."""
        async with self.connecting[name]:
            server = servers_in(self.runtime.trees.environ(self.tree)).get(name)
            connection = self.connections.get(name)
            if connection and connection.server == server:
                return connection.client
            self.disconnect(name)
            if not server:
                raise RepriseError(
                    f"the MCP server {name} is no longer set up: the user may need to run `reprise trust`"
                )
            await trio.to_thread.run_sync(importlib.import_module, "mcp")  # too slow for the loop
            return await self.tasks.start(self.hold, name, server, workspace)

    async def hold(self, name: str, server: Server, workspace: str, task_status: trio.TaskStatus[Any]) -> None:
        """Connect, hand over the client, and keep the connection until it is cancelled or it breaks."""
        from mcp import Client

        environ = self.runtime.trees.environ(self.tree)
        connection = None
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                with trio.fail_after(CONNECT_S) as scope:
                    async with Client(_transport(server, environ, workspace, errors)) as client:
                        scope.deadline = math.inf
                        connection = McpConnection(client, server, scope)
                        self.connections[name] = connection
                        task_status.started(client)
                        await trio.sleep_forever()
            except Exception as error:
                if connection is None:
                    errors.seek(0)
                    said = shorten(errors.read(100_000).strip(), 600)
                    raise RepriseError(f"cannot reach the MCP server {name}: {first_cause(error)!r} {said}") from error
            finally:
                if connection and self.connections.get(name) is connection:  # the next call connects again
                    del self.connections[name]


async def _list_tools(client: Any) -> list[dict[str, Any]]:
    tools = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            tools.append({"name": tool.name, "description": tool.description or "", "schema": tool.input_schema})
        cursor = page.next_cursor
        if not cursor:
            break
    return tools


@contextlib.asynccontextmanager
async def _transport(server: Server, environ: Mapping[str, str], workspace: str, errors: IO[str]) -> AsyncIterator[Any]:
    """Open the streams to a server. What a command writes to stderr goes to `errors`."""
    import httpx2
    from mcp.client import sse, stdio, streamable_http

    if server.command:
        inherited = {name: environ[name] for name in _PASSED_ON if name in environ}
        parameters = stdio.StdioServerParameters(
            command=server.command, args=list(server.args), env=inherited | server.env, cwd=workspace
        )
        async with stdio.stdio_client(parameters, errors) as streams:  # type: ignore[arg-type]
            yield streams
    elif server.type == "sse":
        async with sse.sse_client(server.url, server.headers) as streams:
            yield streams
    else:
        async with (
            httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None)) as http,
            streamable_http.streamable_http_client(server.url, http_client=http) as streams,
        ):
            yield streams

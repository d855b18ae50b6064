"""The actor that holds one tree's connections to MCP servers and to its environment. Kernels see only answers."""

import contextlib
import importlib
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import IO, Any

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
from reprise.events.text import clean, shorten

CONNECT_S = 120.0
MAX_PAGES = 100
_DISCONNECTED = re.compile(r"connection closed|session (terminated|not found|expired|id)", re.IGNORECASE)
_PASSED_ON = ("HOME", "LANG", "LOGNAME", "PATH", "SHELL", "TMPDIR", "USER")


class McpActor:
    def __init__(self, runtime: Runtime, mailbox: Mailbox, tree: str) -> None:
        self.runtime, self.mailbox, self.tree = runtime, mailbox, tree
        self.clients: dict[str, tuple[Any, trio.CancelScope, Server]] = {}
        self.connecting = defaultdict[str, trio.Lock](trio.Lock)
        self.calls: dict[tuple[str, int], trio.CancelScope] = {}
        self.acting = trio.Lock()

    async def run(self) -> None:
        """A server may hold state, so it stays for as long as any session of the tree is awake."""
        async with trio.open_nursery() as self.tasks:
            while True:
                with trio.move_on_after(5) as nap:
                    message = await self.mailbox.receive()
                    assert isinstance(message, McpCall)
                    if message.call:
                        self.calls[message.session, message.ticket] = trio.CancelScope()
                        self.tasks.start_soon(self.serve, message, message.call)
                    elif scope := self.calls.get((message.session, message.ticket)):
                        scope.cancel()
                rows = self.runtime.log.sessions(tree=self.tree) if nap.cancelled_caught else None
                if (
                    rows is not None
                    and self.mailbox.empty
                    and not any(self.runtime.post.is_running(addresses.session(r.id)) for r in rows)
                ):
                    self.runtime.post.close(self.mailbox)
                    self.tasks.cancel_scope.cancel()
                    return

    async def serve(self, message: McpCall, call: CallMcp) -> None:
        value, error = None, "the call was cancelled, and its outcome is unknown"
        with self.calls[message.session, message.ticket]:
            try:
                answer = self.act(call) if call.server == ENVIRONMENT else self.ask(call, message.workspace)
                value, error = await answer, ""
            except RepriseError as refusal:
                error = str(refusal)
            except Exception as fault:
                error = f"the MCP server {call.server} failed: {first_cause(fault)}"
                if _DISCONNECTED.search(str(first_cause(fault))):
                    self.drop(call.server)
        self.calls.pop((message.session, message.ticket), None)
        self.runtime.post.offer(
            addresses.session(message.session), Deliver([McpAnswered(message.ticket, value, clean(error))])
        )

    def drop(self, name: str) -> None:
        """The next call connects again."""
        if held := self.clients.pop(name, None):
            held[1].cancel()

    async def act(self, call: CallMcp) -> Any:
        async with self.acting:  # a call that is cancelled while it waits here never runs
            if not (environment := self.runtime.environments.get(self.tree)):
                raise RepriseError("the environment is gone: it lasts only as long as its attempt")
            return await self.runtime.blocking(environment, call)

    async def ask(self, call: CallMcp, workspace: str) -> Any:
        client = await self.client(call.server, workspace)
        if call.tool:
            return (await client.call_tool(call.tool, call.arguments)).model_dump(mode="json", exclude_none=True)
        tools, cursor = [], None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            tools += [
                {"name": tool.name, "description": tool.description or "", "schema": tool.input_schema}
                for tool in page.tools
            ]
            if not (cursor := page.next_cursor):
                break
        return tools

    async def client(self, name: str, workspace: str) -> Any:
        async with self.connecting[name]:
            server = servers_in(self.runtime.trees.environ(self.tree)).get(name)
            if name not in self.clients or self.clients[name][2] != server:
                self.drop(name)
                if not server:
                    raise RepriseError(
                        f"the MCP server {name} is no longer set up: the user may need to run `reprise trust`"
                    )
                await trio.to_thread.run_sync(importlib.import_module, "mcp")
                await self.tasks.start(self.hold, name, server, workspace)
        return self.clients[name][0]

    async def hold(self, name: str, server: Server, workspace: str, task_status: trio.TaskStatus[None]) -> None:
        from mcp import Client

        started = False
        with tempfile.TemporaryFile("w+", errors="replace") as errors:
            try:
                with trio.fail_after(CONNECT_S) as scope:
                    async with Client(self.transport(server, workspace, errors)) as client:
                        scope.deadline, self.clients[name], started = math.inf, (client, scope, server), True
                        task_status.started()
                        await trio.sleep_forever()
            except Exception as error:
                if not started:
                    errors.seek(0)
                    said = shorten(errors.read(100_000).strip(), 600)
                    raise RepriseError(f"cannot reach the MCP server {name}: {first_cause(error)!r} {said}") from error
                if self.clients.get(name, (None, None))[1] is scope:  # its calls fail, and the next one connects again
                    del self.clients[name]

    @contextlib.asynccontextmanager
    async def transport(self, server: Server, workspace: str, errors: IO[str]) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client import sse, stdio, streamable_http

        environ = self.runtime.trees.environ(self.tree)
        async with contextlib.AsyncExitStack() as stack:
            if server.command:
                env = {name: environ[name] for name in _PASSED_ON if name in environ} | server.env
                parameters = stdio.StdioServerParameters(
                    command=server.command, args=list(server.args), env=env, cwd=workspace
                )
                yield await stack.enter_async_context(stdio.stdio_client(parameters, errors))  # type: ignore[arg-type]
            elif server.type == "sse":
                yield await stack.enter_async_context(sse.sse_client(server.url, server.headers))
            else:
                http = await stack.enter_async_context(
                    httpx2.AsyncClient(headers=server.headers, timeout=httpx2.Timeout(30, read=None))
                )
                yield await stack.enter_async_context(
                    streamable_http.streamable_http_client(server.url, http_client=http)
                )

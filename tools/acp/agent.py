"""The agent's side of the protocol. Each request works on a thread of its own, so sessions never wait for each other."""

import asyncio
import base64
import time
from collections.abc import Callable, Iterable
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from urllib.parse import unquote

import acp
from acp import RequestError, schema

from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Home
from reprise.events.model import ModelFailed, ModelReplied
from reprise.events.session import MessageReceived
from reprise.events.settings import Values
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.events.version import VERSION
from reprise.events.views import Live, SessionRow
from reprise.tools.acp.updates import Updates, chunk, fenced
from reprise.tools.api.connection import call, connect
from reprise.tools.api.orders import folder
from reprise.tools.client import following, sessions, steering
from reprise.tools.client.connection import Client, DaemonGone

T = TypeVar("T")
POLL_S = 0.04
INVALID_PARAMS, INTERNAL_ERROR = -32602, -32603
LINK_INSTEAD = "save it in the workspace, and link to it"


@dataclass
class Thread:
    """A session that the editor has open."""

    row: SessionRow
    order: sessions.SessionRequest
    seen: int = 0  # the editor has the events up to this one
    updates: Updates = field(default_factory=Updates)
    warnings: list[str] = field(default_factory=list)  # each is shown once, with the next turn
    warned: set[str] = field(default_factory=set)
    busy: bool = False
    cancelled: bool = False


class Agent:
    def __init__(self, flags: Values) -> None:
        self.flags, self.home, self.threads = flags, Home.find(), dict[str, Thread]()

    def on_connect(self, conn: acp.Client) -> None:
        self.editor, self.loop = conn, asyncio.get_running_loop()

    async def initialize(self, protocol_version: int, **_: Any) -> schema.InitializeResponse:
        able = schema.AgentCapabilities(
            load_session=True,
            prompt_capabilities=schema.PromptCapabilities(embedded_context=True),
            mcp_capabilities=schema.McpCapabilities(http=True, sse=True),
        )
        me = schema.Implementation(name="reprise", title="Reprise", version=VERSION)
        return schema.InitializeResponse(protocol_version=acp.PROTOCOL_VERSION, agent_capabilities=able, agent_info=me)

    async def new_session(self, cwd: str, mcp_servers: list[Any] | None = None, **_: Any) -> schema.NewSessionResponse:
        order, warnings = self._order(mcp_servers), list[str]()
        first = replace(order, warn=warnings.append)
        row = await self._work(lambda client: sessions.begin(client, folder(cwd), None, first))
        self.threads[row.id] = Thread(row, order, warnings=warnings)
        return schema.NewSessionResponse(session_id=row.id)

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: list[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        def load(client: Client) -> Thread:
            thread = Thread(row := client.log.find(session_id), self._order(mcp_servers), client.log.last_id())
            if not folder(cwd).is_relative_to(row.workspace):
                raise UsageError(f"{row.name} works in {row.workspace}, not in {cwd}: open that folder")
            for record in lineage(client.log, row.id, upto=thread.seen):
                self._send(client, session_id, thread.updates.event(record))
            return thread

        if session_id in self.threads:
            self._idle(session_id)
        self.threads[session_id] = await self._work(load)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: list[Any], **_: Any) -> schema.PromptResponse:
        thread = self._idle(session_id)
        thread.busy, thread.cancelled = True, False
        try:
            return await self._work(lambda client: self._turn(client, session_id, thread, prompt))
        finally:
            thread.busy = False

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self.threads.get(session_id):
            thread.cancelled = True  # the turn acts on it, so that the stop cannot overtake the prompt

    def _idle(self, id: str) -> Thread:
        if id not in self.threads:
            raise RequestError.session_not_found(id)
        if self.threads[id].busy:
            raise RequestError(INVALID_PARAMS, "this session is still answering a prompt: wait for it, or cancel it")
        return self.threads[id]

    def _order(self, servers: list[Any] | None) -> sessions.SessionRequest:
        described = {server.name: server.model_dump(exclude={"name", "field_meta"}) for server in servers or ()}
        for server in described.values():
            for key in server.keys() & {"env", "headers"}:
                server[key] = {pair["name"]: pair["value"] for pair in server[key]}
        return sessions.SessionRequest(flags=self.flags, mcp=described, detached=False)

    async def _work(self, job: Callable[[Client], T]) -> T:
        def work() -> T:
            with connect(self.home) as client:
                return job(client)

        try:
            return await call(work)
        except RepriseError as error:
            code = INVALID_PARAMS if isinstance(error, UsageError) else INTERNAL_ERROR
            raise RequestError(code, str(error)) from None

    def _send(self, client: Client, id: str, updates: Iterable[Any]) -> None:
        for update in updates:
            sent = asyncio.run_coroutine_threadsafe(self.editor.session_update(id, update), self.loop)
            while not wait([sent], POLL_S).done:  # a slow editor holds up this thread alone
                client.waiting()
            sent.result()

    def _turn(self, client: Client, id: str, thread: Thread, blocks: list[Any]) -> schema.PromptResponse:
        text = thread.updates.prompt = "".join(map(_text, blocks))
        order = replace(thread.order, prompt=text, warn=thread.warnings.append)
        sessions.resume(client, row := client.log.find(thread.row.id), order)
        with sessions.halted_on_error(client, row):  # the editor may go, or withdraw the request
            news = [line for line in dict.fromkeys(thread.warnings) if line not in thread.warned]
            self._send(client, id, (chunk("text", f"Reprise: {line}\n\n", f"warning-{thread.seen}") for line in news))
            thread.warnings, thread.warned = [], thread.warned.union(news)
            self._follow(client, id, thread)
        return schema.PromptResponse(stop_reason="cancelled" if thread.cancelled else _stop_reason(client.log, row.id))

    def _follow(self, client: Client, id: str, thread: Thread) -> None:
        row, live, stopped = thread.row, Live(), False
        while True:
            quiet, last = client.log.quiet(row.tree), client.log.last_id()
            for record in list(client.log.stream(row.id, thread.seen, last)):
                self._send(client, id, thread.updates.event(record))
            thread.seen = last
            if quiet:
                return
            self._send(client, id, thread.updates.live(live))
            if thread.cancelled and not stopped:
                steering.stop(client, row.id)
                stopped = True
            time.sleep(POLL_S)
            client.waiting()
            try:
                live = following.live(client, row.id)
            except DaemonGone:
                if not client.log.quiet(row.tree):  # it was killed with its watchdog, not shut down
                    sessions.resume(client, row, thread.order)


def _text(block: Any) -> str:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return f"[{block.name}]({_place(block.uri)})"
        case schema.EmbeddedResourceContentBlock(resource=resource):
            try:
                text = resource.text if isinstance(resource, schema.TextResourceContents) else _decoded(resource.blob)
            except ValueError:
                raise UsageError(f"{resource.uri} is not UTF-8 text: {LINK_INSTEAD}") from None
            return f"\n\n{_place(resource.uri)}:\n{fenced(text)}\n\n"
    raise UsageError(f"a prompt cannot hold {block.type}: {LINK_INSTEAD}")


def _decoded(blob: str) -> str:
    return base64.b64decode(blob).decode("utf-8-sig")


def _place(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def _stop_reason(log: Log, session: str) -> Any:
    ended, last = sessions.outcome(log, session), log.last(session, ModelReplied, ModelFailed, MessageReceived)
    stop = last.event.stop if last and isinstance(last.event, ModelReplied) else ""
    if ended.status in ("done", "blocked"):
        return "end_turn"
    if ended.status == "limit":
        return "max_tokens" if "--max-tokens" in ended.text or "--max-cost" in ended.text else "max_turn_requests"
    if ended.status == "stopped" and log.find(session).status != "suspended":
        return "cancelled"
    if ended.status == "failed" and stop in ("refusal", "max_tokens"):
        return stop
    raise RepriseError(ended.text)

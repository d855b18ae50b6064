"""The daemon's front door: requests from clients that hold the token."""

import contextlib
import hmac
import logging
from collections.abc import Callable
from typing import Any

import msgspec
import trio
import zmq

from reprise.actors import branching
from reprise.actors.post import decode, encode
from reprise.actors.runtime import JOURNAL, REFINER, Runtime
from reprise.actors.secrets import secret_values
from reprise.events.base import handlers
from reprise.events.errors import RepriseError, UsageError
from reprise.events.messages import Amend, Deliver, Note, Reply, Tell, WantSecrets, Watch
from reprise.events.session import ConfigChanged, SessionCreated
from reprise.kernel_bridge.wire import Socket

logger = logging.getLogger(__name__)


class Control:
    def __init__(self, runtime: Runtime, socket: Socket, token: str, remember: Callable[[str], None]) -> None:
        self.runtime, self.socket, self.token, self.remember = runtime, socket, token.encode(), remember
        self.scope, self.branching = trio.CancelScope(), trio.Lock()
        self.asked_at = trio.current_time()

    async def run(self) -> None:
        """Until told to shut down, or until there has long been nothing to do."""
        with self.scope:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self.leave_when_idle)
                while True:
                    client, *frames = await self.socket.receive()
                    if len(frames) == 2 and hmac.compare_digest(frames[0], self.token):
                        self.asked_at = trio.current_time()
                        tasks.start_soon(self.answer, client, frames[1])
                    else:
                        self.reply(client, Reply(error="the daemon refused a request without its token"))

    async def leave_when_idle(self) -> None:
        while True:
            await trio.sleep(min(30.0, self.runtime.tuning.idle_s / 2))
            sessions = any(address.startswith("session/") for address in self.runtime.post.mailboxes)
            if not sessions and trio.current_time() - self.asked_at > self.runtime.tuning.idle_s:
                self.scope.cancel()

    async def answer(self, client: bytes, payload: bytes) -> None:
        try:
            request = decode(payload)
            if handler := BRANCHING.get(type(request)):
                async with self.branching:
                    reply = Reply(await handler(self.runtime, request))
            else:
                reply = Reply(await REQUESTS[type(request)](self, request))
        except RepriseError as error:
            reply = Reply(error=str(error), exit_code=error.exit_code)
        except msgspec.DecodeError as error:
            reply = Reply(error=f"the daemon cannot read this request ({error}): try `reprise shutdown` first")
        except Exception as error:
            logger.exception("a request failed")
            reply = Reply(error=f"the daemon failed ({error!r}): see {self.runtime.home.diagnostics}")
        self.reply(client, reply)

    def reply(self, client: bytes, reply: Reply) -> None:
        with contextlib.suppress(zmq.ZMQError):  # the client has left
            self.socket.send([client, encode(reply)])

    async def on_tell(self, request: Tell) -> Any:
        runtime, first = self.runtime, next(iter(request.events), None)
        if isinstance(first, SessionCreated):
            tree = first.tree
        elif row := runtime.log.session(request.session):
            tree = row.tree
            if row.imported or row.status in ("abandoned", "removed"):
                how = "imported" if row.imported else row.status
                raise UsageError(f"{row.name} was {how}, so it cannot run: `reprise fork` makes a live copy")
        else:
            raise UsageError(f"there is no session {request.session}")
        asleep = tree not in runtime.environs
        if asleep or request.adopt:
            runtime.environs[tree] = request.environ
            self.remember(tree)
        try:
            async with contextlib.AsyncExitStack() as stack:
                if isinstance(first, SessionCreated | ConfigChanged):  # without a sandbox, nothing is to be spent
                    await stack.enter_async_context(runtime.sandboxes.lease(tree, first.config.rights))
                await runtime.post.ask(f"session/{request.session}", Deliver(request.events))
        finally:
            if asleep:
                runtime.revive(tree)

    async def on_watch(self, request: Watch) -> Any:
        return await self.runtime.post.ask(JOURNAL, request)

    async def on_amend(self, request: Amend) -> Any:
        return await self.runtime.post.ask(REFINER, request)

    async def on_want_secrets(self, request: WantSecrets) -> Any:
        return secret_values(self.runtime.environs.get(request.tree, {}), request.names)

    async def on_note(self, request: Note) -> Any:
        return (await self.runtime.record(request.stream, request.event)).id


REQUESTS, BRANCHING = handlers(Control), handlers(branching)

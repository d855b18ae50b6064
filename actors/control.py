"""What clients ask of the actors."""

import contextlib
import logging
from typing import Any

import msgspec
import trio

from reprise.actors import addresses, branching
from reprise.actors.addresses import JOURNAL, REFINER
from reprise.actors.post import decode, encode
from reprise.actors.runtime import Runtime
from reprise.actors.secrets import secret_values, with_earlier
from reprise.events.base import handlers
from reprise.events.errors import RepriseError, UsageError
from reprise.events.messages.base import Reply
from reprise.events.messages.control import Note, Tell, WantLive, WantSecrets
from reprise.events.messages.journal import Watch
from reprise.events.messages.refiner import Amend
from reprise.events.messages.session import Deliver
from reprise.events.session import ConfigChanged, SessionCreated
from reprise.events.storage.log import NameTaken
from reprise.events.views import Live

logger = logging.getLogger(__name__)


class Control:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.branching = runtime, trio.Lock()
        self.claims: dict[str, str] = {}  # name: the tree that is being created with it

    async def answer(self, payload: bytes) -> bytes:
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
        return encode(reply)

    async def on_tell(self, request: Tell) -> Any:
        runtime, first = self.runtime, next(iter(request.events), None)
        if isinstance(first, SessionCreated):
            tree = first.tree
            self.claim(first.name, tree)
        elif row := runtime.log.session(request.session):
            tree = row.tree
            if row.imported or row.status in ("abandoned", "removed"):
                how = "imported" if row.imported else row.status
                raise UsageError(f"{row.name} was {how}, so it cannot run: `reprise fork` makes a live copy")
        else:
            raise UsageError(f"there is no session {request.session}")
        asleep = not runtime.trees.is_awake(tree)
        if asleep or request.adopt:
            earlier = runtime.secrets(tree, runtime.log.config(tree)) if runtime.log.session(tree) else {}
            runtime.trees.wake(tree, with_earlier(request.environ, earlier))
        try:
            async with contextlib.AsyncExitStack() as stack:
                if isinstance(first, SessionCreated | ConfigChanged):  # without a sandbox, nothing is to be spent
                    await stack.enter_async_context(runtime.sandboxes.lease(tree, first.config.rights))
                await runtime.post.ask(addresses.session(request.session), Deliver(request.events))
        finally:
            self.claims = {name: holder for name, holder in self.claims.items() if holder != tree}
            if asleep:
                runtime.revive(tree)

    def claim(self, name: str, tree: str) -> None:
        """Each client has checked the name, but several may have done so at once."""
        self.runtime.log.check_unused(name, tree)
        if self.claims.setdefault(name, tree) != tree:
            raise NameTaken(name)

    async def on_watch(self, request: Watch) -> Any:
        return await self.runtime.post.ask(JOURNAL, request)

    async def on_want_live(self, request: WantLive) -> Any:
        with trio.move_on_after(1):  # the actor may be leaving
            if self.runtime.post.is_running(address := addresses.session(request.session)):
                return await self.runtime.post.ask(address, request)
        return Live()

    async def on_amend(self, request: Amend) -> Any:
        return await self.runtime.post.ask(REFINER, request)

    async def on_want_secrets(self, request: WantSecrets) -> Any:
        return secret_values(self.runtime.trees.environ(request.tree), request.names)

    async def on_note(self, request: Note) -> Any:
        return (await self.runtime.record(request.stream, request.event)).id


REQUESTS, BRANCHING = handlers(Control), handlers(branching)

"""Starts an actor when mail comes for it, and contains its failure to its own session."""

import logging
from collections import Counter

import trio

from reprise.actors import addresses
from reprise.actors.files import FilesActor
from reprise.actors.ledger import LedgerActor
from reprise.actors.mcp import McpActor
from reprise.actors.post import Mailbox
from reprise.actors.runtime import Runtime
from reprise.actors.session import run_session
from reprise.events.errors import first_cause
from reprise.events.messages.base import Reply
from reprise.events.messages.session import Deliver
from reprise.events.session import ChildAnswered, SessionSetAside, StopRequested

TREE_ACTORS: dict[str, type[LedgerActor | FilesActor | McpActor]] = {
    "ledger": LedgerActor,
    "files": FilesActor,
    "mcp": McpActor,
}
MAX_CRASHES = 3
STEADY_S = 60.0  # an actor that ran this long starts with a clean slate
logger = logging.getLogger(__name__)


class Supervisor:
    runtime: Runtime

    def __init__(self, tasks: trio.Nursery) -> None:
        self.tasks = tasks
        self.crashes: Counter[str] = Counter()

    def start(self, mailbox: Mailbox) -> None:
        self.tasks.start_soon(self.supervise, mailbox, name=mailbox.address)

    async def supervise(self, mailbox: Mailbox) -> None:
        kind, _, id = mailbox.address.partition("/")
        started = trio.current_time()
        try:
            if kind == "session":
                await run_session(self.runtime, mailbox, id)
            else:
                await TREE_ACTORS[kind](self.runtime, mailbox, id).run()
        except Exception as error:
            logger.exception("%s failed", mailbox.address)
            if trio.current_time() - started > STEADY_S:
                del self.crashes[mailbox.address]
            self.crashes[mailbox.address] += 1
            await self.contain(mailbox, kind, id, first_cause(error))
        finally:
            self.runtime.post.close(mailbox)

    async def contain(self, mailbox: Mailbox, kind: str, id: str, error: BaseException) -> None:
        runtime, post = self.runtime, self.runtime.post
        reason = f"Reprise failed in this session ({error!r}): see {runtime.home.diagnostics}"
        give_up = self.crashes[mailbox.address] >= MAX_CRASHES
        await runtime.commit([])  # the next actor starts from the log, so all must be in it
        row = runtime.log.session(id)
        if row and kind == "session" and give_up:
            await runtime.record(id, SessionSetAside(reason))
        while not mailbox.empty:  # letters among these are still in the outbox
            post.offer((await mailbox.receive()).reply_to, Reply(error=reason))
        post.close(mailbox)
        if row is None:
            return
        if kind != "session":
            if not give_up:
                post.send(addresses.session(id), Deliver([StopRequested(reason)]))
        elif not give_up:
            runtime.revive(row.tree)
        elif row.parent:
            post.send(
                addresses.session(row.parent),
                Deliver([ChildAnswered(row.name, "failed", reason, runtime.log.last_id())]),
            )

"""The refiner's mailbox: briefings and reads for sessions, edits from cells and users, and errands."""

import logging

import msgspec
import trio

from reprise.actors import addresses
from reprise.actors.deciders import harness_checks, harness_commands
from reprise.actors.post import Mailbox
from reprise.actors.refiner.branches import commit_branch
from reprise.actors.refiner.instruction_files import InstructionFiles
from reprise.actors.refiner.store import HarnessStore
from reprise.actors.refiner.tasks import RefinerTasks
from reprise.actors.runtime import Runtime
from reprise.events import receipts
from reprise.events.base import Input, handlers
from reprise.events.commands import HarnessCommand
from reprise.events.errors import RepriseError
from reprise.events.host_calls import ReadHarness
from reprise.events.kernel import HostRead
from reprise.events.learning import (
    BriefingReceived,
    BriefingRequested,
    ErrandFinished,
    QuestionAnswered,
    RefinementStarted,
    ReviewStarted,
)
from reprise.events.messages.base import Message, Reply
from reprise.events.messages.refiner import (
    Caller,
    CommitBranch,
    HarnessCalled,
    InspectFiles,
    RefinerTask,
    Reload,
    UserChange,
    WantWithheld,
)
from reprise.events.messages.session import Deliver
from reprise.events.record import Record
from reprise.events.views import ChangeResult
from reprise.projections import briefing
from reprise.projections.harness import Entry

logger = logging.getLogger(__name__)


class Refiner:
    def __init__(self, runtime: Runtime, mailbox: Mailbox) -> None:
        self.runtime, self.mailbox, self.store = runtime, mailbox, HarnessStore(runtime)
        self.instruction_files = InstructionFiles(self.store)
        self.tasks = RefinerTasks(self.store, self.tell)

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            while True:
                tasks.start_soon(self.handle, await self.mailbox.receive())

    async def handle(self, message: Message) -> None:
        """Whatever goes wrong with one message, its sender gets an answer and the refiner carries on."""
        value = None
        error = ""
        exit_code = RepriseError.exit_code
        try:
            value = await MESSAGES[type(message)](self, message)
        except RepriseError as refusal:
            error = str(refusal)
            exit_code = refusal.exit_code
        except Exception as fault:
            logger.exception("the refiner failed")
            error = f"the refiner failed ({fault!r}): see {self.runtime.home.diagnostics}"
        match message:
            case HarnessCalled():
                self.tell(message.caller, HostRead(message.ticket, message.call.tag(), value, error), message.cell)
            case RefinerTask(record=Record(event=BriefingRequested()) as record):
                received = value or BriefingReceived(f"Your harness could not be read: {error}", 0)
                self.tell(message.caller, received, record.id or None)
            case RefinerTask(record=Record(event=RefinementStarted() | ReviewStarted() as order) as record):
                what = "refinement" if isinstance(order, RefinementStarted) else f"review of change {order.change}"
                if error or value is not None:
                    report = f"the {what} failed: {error}" if error else str(value)
                    self.tell(message.caller, ErrandFinished(record.id, report, bool(error)), record.id)
            case _:
                self.runtime.post.offer(message.reply_to, Reply(value, error, exit_code))

    def tell(self, caller: Caller, event: Input, cause: int | None) -> None:
        self.runtime.post.send(addresses.session(caller.session), Deliver([event], cause))

    async def on_user_change(self, message: UserChange) -> ChangeResult:
        command = message.command
        assert isinstance(command, HarnessCommand)
        harness = self.store.harness
        with self.store.transaction() as transaction:
            change = transaction.amend(harness_commands.amendment(harness, command))
            assert change
            result = ChangeResult(change.id, change.status, briefing.report(change, harness.steps(change)))
            transaction.add(
                receipts.STREAM, receipts.CommandAccepted(message.request, command.tag(), change.tree, result)
            )
        await self.runtime.commit([])
        return result

    async def on_commit_branch(self, message: CommitBranch) -> None:
        await commit_branch(self.store, message)

    async def on_inspect_files(self, message: InspectFiles) -> None:
        assert message.caller
        await self.instruction_files.briefing(message.caller)

    async def on_reload(self, message: Reload) -> None:
        await self.runtime.commit([])
        vars(self.store).pop("harness", None)

    async def on_want_withheld(self, message: WantWithheld) -> dict[str, harness_checks.Withheld]:
        return harness_checks.withheld(self.store.harness, self.store.who(message.caller))

    async def on_harness_called(self, message: HarnessCalled) -> list[Entry] | int:
        caller, call = message.caller, message.call
        if isinstance(call, ReadHarness):
            return self.read(caller, call)
        edit = harness_checks.to_edit(call, self.store.get(caller, (call.kind, call.name)), [message.cell])
        summary = f"{call.op} {call.kind} {call.name}"
        return (await self.store.propose(caller, "cell", summary, [edit], message.cell, message.draft)).id

    def read(self, caller: Caller, call: ReadHarness) -> list[Entry]:
        if call.kind and call.name is not None:
            return list(filter(None, [self.store.get(caller, (call.kind, call.name))]))
        entries = [entry for entry in self.store.view(caller).values() if call.kind in (None, entry.kind)]
        if call.query is None:
            return [msgspec.structs.replace(entry, content="") for entry in entries]  # the kernel fetches what it uses
        return [entry for score, entry in list(briefing.rank(entries, call.query))[: call.limit] if score]

    async def on_refiner_task(self, message: RefinerTask) -> BriefingReceived | str | None:
        match event := message.record.event:
            case BriefingRequested():
                return await self.brief(message.caller, event)
            case RefinementStarted() | ReviewStarted():
                return await self.tasks.run(message.caller, message.record.id, event)
            case QuestionAnswered():
                self.tasks.hear(event)
            case _:
                self.tasks.stop(message.caller.session)
        return None

    async def brief(self, caller: Caller, request: BriefingRequested) -> BriefingReceived:
        harness, view = self.store.harness, self.store.view
        if request.since is None:
            files, skipped = await self.instruction_files.briefing(caller)
            text = "\n\n".join(filter(None, (files, briefing.briefing(view(caller), request.query))))
            return BriefingReceived(text, harness.last, tuple(skipped))
        if request.since >= harness.last:
            return BriefingReceived("", harness.last)
        own = (c for c in harness.by_tree.get(caller.tree, ()) if c.session == caller.session and c.source == "cell")
        known = {version for change in own for version, _ in change.edits if version > request.since}
        return BriefingReceived(briefing.news(view(caller, request.since), view(caller), known), harness.last)


MESSAGES = handlers(Refiner)

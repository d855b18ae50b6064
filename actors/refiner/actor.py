"""The refiner's mailbox: briefings and reads for sessions, edits from cells and users, and tasks.

Each request waits its turn in one of three lanes, so that slow edits hold up no briefing and no command. A request
never waits for a session or for another request, so a lane always drains. A task does wait for its session, so it
takes no place in a lane, and the answer or the stop that it waits for is passed on at once.
"""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from reprise.actors.deciders.refiner import harness_checks, harness_commands
from reprise.actors.post import Mailbox
from reprise.actors.refiner import proposals, rules, threads
from reprise.actors.refiner.branches import commit_branch
from reprise.actors.refiner.briefings import Briefings
from reprise.actors.refiner.refinement import refine
from reprise.actors.refiner.review import review
from reprise.actors.refiner.store import HarnessStore, viewpoint
from reprise.actors.refiner.tasks import Task, Tasks, tell
from reprise.actors.runtime import Runtime
from reprise.events import receipts
from reprise.events.base import handlers
from reprise.events.commands import ChangeHarness, HarnessCommand, JudgeChange
from reprise.events.errors import RepriseError
from reprise.events.harness import HarnessJudged
from reprise.events.host_calls import EditHarness, ReadHarness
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
    CommitBranch,
    HarnessCalled,
    InspectFiles,
    RefinerTask,
    Reload,
    UserChange,
    WantWithheld,
)
from reprise.events.views import ChangeResult
from reprise.projections import briefing
from reprise.projections.harness import Entry

LANE_WIDTH = 8  # together the lanes leave some of trio's 40 threads to the other actors
Order = RefinementStarted | ReviewStarted
logger = logging.getLogger(__name__)


class Refiner:
    def __init__(self, runtime: Runtime, mailbox: Mailbox) -> None:
        self.runtime = runtime
        self.mailbox = mailbox
        self.store = HarnessStore(runtime)
        self.briefings = Briefings(self.store)
        self.tasks = Tasks(runtime)
        self.reads = trio.CapacityLimiter(LANE_WIDTH)
        self.edits = trio.CapacityLimiter(LANE_WIDTH)
        self.commands = trio.CapacityLimiter(LANE_WIDTH)

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                self.take(await self.mailbox.receive(), nursery)

    def take(self, message: Message, nursery: trio.Nursery) -> None:
        if not isinstance(message, RefinerTask):
            nursery.start_soon(self.serve, message)
            return
        match event := message.record.event:
            case BriefingRequested():
                nursery.start_soon(self.serve, message)
            case RefinementStarted() | ReviewStarted():
                task = self.tasks.add(message.caller, message.record.id)
                nursery.start_soon(self.run_task, task, event)
            case QuestionAnswered():
                self.tasks.hear(event)
            case _:
                self.tasks.stop(message.caller.session)

    async def attempt(self, work: Callable[[], Awaitable[Any]]) -> Reply:
        """Return how the work ended. Whatever goes wrong, its sender gets an answer and the refiner carries on."""
        try:
            return Reply(await work())
        except RepriseError as refusal:
            return Reply(error=str(refusal), exit_code=refusal.exit_code)
        except Exception as fault:
            logger.exception("the refiner failed")
            return Reply(error=f"the refiner failed ({fault!r}): see {self.runtime.home.diagnostics}")

    # Tasks

    async def run_task(self, task: Task, order: Order) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(task.end_with_session)
            outcome = await self.attempt(partial(self.work_on, task, order))
            nursery.cancel_scope.cancel()
        self.tasks.remove(task)
        if task.abandoned:
            return
        finished = ErrandFinished(task.id, outcome.value)
        if outcome.error:
            what = "refinement"
            if isinstance(order, ReviewStarted):
                what = f"review of change {order.change}"
            finished = ErrandFinished(task.id, f"the {what} failed: {outcome.error}", failed=True)
        tell(self.runtime, task.caller, finished, task.id)

    async def work_on(self, task: Task, order: Order) -> str:
        async with self.tasks.at_work(task):
            if isinstance(order, ReviewStarted):
                return await review(self.store, task, order.change)
            return await refine(self.store, task, order)

    # Requests

    async def serve(self, message: Message) -> None:
        async with self.lane(message):
            outcome = await self.attempt(lambda: MESSAGES[type(message)](self, message))
        match message:
            case HarnessCalled():
                result = HostRead(message.ticket, message.call.tag(), outcome.value, outcome.error)
                tell(self.runtime, message.caller, result, message.cell)
            case RefinerTask():
                received = outcome.value
                if outcome.error:
                    received = BriefingReceived(f"Your harness could not be read: {outcome.error}", 0)
                tell(self.runtime, message.caller, received, message.record.id or None)
            case _:
                self.runtime.post.offer(message.reply_to, outcome)

    def lane(self, message: Message) -> trio.CapacityLimiter:
        match message:
            case HarnessCalled(call=EditHarness()):
                return self.edits
            case UserChange() | CommitBranch() | Reload():
                return self.commands
        return self.reads

    async def on_refiner_task(self, message: RefinerTask) -> BriefingReceived:
        request = message.record.event
        assert isinstance(request, BriefingRequested)
        return await self.briefings.brief(message.caller, request)

    async def on_harness_called(self, message: HarnessCalled) -> list[Entry] | int:
        """Return the entries that a cell reads, or the id of the change that its edit is part of."""
        caller = message.caller
        call = message.call
        if isinstance(call, ReadHarness):
            return await self.briefings.read(caller, call)
        seen = await self.store.get(caller, (call.kind, call.name))
        edit = harness_checks.to_edit(call, seen, [message.cell])
        summary = f"{call.op} {call.kind} {call.name}"
        change = await proposals.propose(self.store, caller, "cell", summary, [edit], message.cell, message.draft)
        return change.id

    async def on_inspect_files(self, message: InspectFiles) -> None:
        assert message.caller
        await self.briefings.instruction_files.inspect(message.caller)

    async def on_want_withheld(self, message: WantWithheld) -> dict[str, harness_checks.Withheld]:
        harness = await self.store.current()
        edits = harness_checks.unaccepted(harness, viewpoint(message.caller))
        if not edits:
            return {}
        return await threads.in_thread(self.runtime, harness_checks.withheld, edits)

    async def on_user_change(self, message: UserChange) -> ChangeResult:
        command = message.command
        assert isinstance(command, HarnessCommand)
        objections = {}
        if isinstance(command, ChangeHarness):
            await threads.in_thread(self.runtime, harness_checks.check_shapes, command.edits)
        elif isinstance(command, JudgeChange):
            objections = await rules.objections(self.runtime, await self.store.current(), command.change)
        harness = await self.store.current()
        with self.store.transaction(harness) as transaction:
            amendment = harness_commands.amendment(harness, command)
            if isinstance(amendment, HarnessJudged):
                change = transaction.settle(amendment, objections)
            else:
                change = transaction.amend(amendment)
            report = briefing.report(change, harness.steps(change))
            result = ChangeResult(change.id, change.status, report)
            receipt = receipts.CommandAccepted(message.request, command.tag(), change.tree, result)
            transaction.add(receipts.STREAM, receipt)
        await self.runtime.commit([])
        return result

    async def on_commit_branch(self, message: CommitBranch) -> None:
        await commit_branch(self.store, message)

    async def on_reload(self, message: Reload) -> None:
        self.store.discard()


MESSAGES = handlers(Refiner)

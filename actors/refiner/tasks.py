"""The refiner's tasks: refinements and reviews. Stored events call one an errand.

A task asks its question through its session, and so shares that one's budget, retries and cache. That may take any
time, so a task has no deadline. It ends when its session stops or is gone.
"""

import contextlib
from collections.abc import AsyncIterator
from typing import Any, Literal
from weakref import WeakValueDictionary

import trio

from reprise.actors import addresses
from reprise.actors.runtime import Runtime
from reprise.events.base import Input
from reprise.events.config import Schema
from reprise.events.errors import RepriseError
from reprise.events.learning import QuestionAnswered, QuestionAsked
from reprise.events.messages.refiner import Caller
from reprise.events.messages.session import Deliver

# The limit is for each tree. One tree's wait for its budget then holds up no other, and a `refine.check` that starts
# a run never waits for a place that its own task holds.
MAX_AT_WORK = 32
SESSION_POLL_S = 60.0


def tell(runtime: Runtime, caller: Caller, event: Input, cause: int | None) -> None:
    runtime.post.send(addresses.session(caller.session), Deliver([event], cause))


class Task:
    def __init__(self, runtime: Runtime, caller: Caller, id: int) -> None:
        self.runtime = runtime
        self.caller = caller
        self.id = id  # the event that started it
        self.scope = trio.CancelScope()
        self.abandoned = False  # nobody wants its report
        self._answers: trio.MemorySendChannel[QuestionAnswered] | None = None

    async def ask(self, purpose: Literal["refine", "review"], text: str, schema: Schema) -> Any:
        """Return a model's answer, which fits the schema."""
        self._answers, answers = trio.open_memory_channel[QuestionAnswered](1)
        tell(self.runtime, self.caller, QuestionAsked(self.id, purpose, text, schema), self.id)
        answer = await answers.receive()
        if answer.error:
            raise RepriseError(answer.error)
        return answer.value

    def hear(self, answer: QuestionAnswered) -> None:
        if self._answers:
            self._answers.send_nowait(answer)
            self._answers = None

    def abandon(self) -> None:
        self.abandoned = True
        self.scope.cancel()

    async def end_with_session(self) -> None:
        """A session that is set aside, suspended or removed sends no word. If it comes back, it asks again."""
        while self._session_is_alive():
            await trio.sleep(SESSION_POLL_S)
        self.abandon()

    def _session_is_alive(self) -> bool:
        if self.runtime.post.is_running(addresses.session(self.caller.session)):
            return True
        row = self.runtime.log.session(self.caller.session)
        return row is not None and row.busy


class Tasks:
    """The tasks that are queued or at work. A session has at most one refinement and one review."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self.open: dict[int, Task] = {}
        self._limiters: WeakValueDictionary[str, trio.CapacityLimiter] = WeakValueDictionary()  # by tree

    def add(self, caller: Caller, id: int) -> Task:
        if earlier := self.open.get(id):  # its session crashed, and is asking again
            earlier.abandon()
        task = Task(self.runtime, caller, id)
        self.open[id] = task
        return task

    def remove(self, task: Task) -> None:
        if self.open.get(task.id) is task:
            del self.open[task.id]

    def stop(self, session: str) -> None:
        for task in self.open.values():
            if task.caller.session == session:
                task.scope.cancel()

    def hear(self, answer: QuestionAnswered) -> None:
        if task := self.open.get(answer.errand):
            task.hear(answer)

    @contextlib.asynccontextmanager
    async def at_work(self, task: Task) -> AsyncIterator[None]:
        """Run the block once the task's tree has room. Raise RepriseError if the task is ended first."""
        limiter = self._limiters.setdefault(task.caller.tree, trio.CapacityLimiter(MAX_AT_WORK))
        with task.scope:
            async with limiter:
                yield
        if task.scope.cancelled_caught:
            raise RepriseError("the session was stopped")

"""A session's state: one small fold for each concern, side by side.

`apply` changes only the state that it is given, and depends on nothing but its arguments.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import msgspec
from msgspec import field
from msgspec.structs import replace

from reprise.events.base import Input, Tagged, handlers
from reprise.events.config import Config
from reprise.events.model import ModelRequested
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    ConfigChanged,
    ContextReplaced,
    MessageReceived,
    RulesChanged,
    SessionCreated,
    SessionResumed,
)
from reprise.projections.calls import Calls
from reprise.projections.clock import Stopwatch
from reprise.projections.compaction import Compaction
from reprise.projections.conversation import Conversation, Request
from reprise.projections.family import Family
from reprise.projections.goals import Gates, Goal, Progress
from reprise.projections.inbox import Inbox
from reprise.projections.jobs import Jobs
from reprise.projections.kernel import Kernel
from reprise.projections.learning import Briefing, Learning
from reprise.projections.opening import opening
from reprise.projections.timers import Timers
from reprise.projections.turn import Turn

Part = TypeVar("Part")


def moved(path: str, old: str, new: str) -> str:
    return new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") else path


class Session(msgspec.Struct):
    id: str
    setup: SessionCreated  # with later changes applied
    now: float = 0.0
    rules: int = 0  # the version of the rules that it was last run under
    conversation: Conversation = field(default_factory=Conversation)
    turn: Turn = field(default_factory=Turn)
    calls: Calls = field(default_factory=Calls)
    inbox: Inbox = field(default_factory=Inbox)
    kernel: Kernel = field(default_factory=Kernel)
    family: Family = field(default_factory=Family)
    compaction: Compaction = field(default_factory=Compaction)
    briefing: Briefing = field(default_factory=Briefing)
    learning: Learning = field(default_factory=Learning)
    goal: Goal = field(default_factory=Goal)
    timers: Timers = field(default_factory=Timers)
    jobs: Jobs = field(default_factory=Jobs)
    gates: Gates = field(default_factory=Gates)
    progress: Progress = field(default_factory=Progress)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    @property
    def config(self) -> Config:
        return self.setup.config

    def request(self, event: ModelRequested) -> Request:
        """What is sent for the event that has just been applied."""
        plan = self.calls.open[event.call].plan
        return self.conversation.request(event.options, plan.question, plan.fresh)

    def on_session_created(self, event: SessionCreated, record: Record) -> None:
        """In a fork, the state so far is the origin's, and its paths move to the new workspace."""
        old, new = self.config.rights.workspace, event.config.rights.workspace
        self.kernel.cwd, self.kernel.path = (
            moved(self.kernel.cwd, old, new),
            tuple(moved(p, old, new) for p in self.kernel.path),
        )
        for child in self.family.children.values():
            config = replace(
                child.spawn.config, cwd=moved(child.spawn.config.cwd, old, new), script=event.config.script
            )
            child.spawn = replace(child.spawn, config=config)
        self._configure(event.config)
        self.id, self.setup = record.session, event
        self.rules = event.rules

    def on_rules_changed(self, event: RulesChanged, record: Record) -> None:
        self.rules = event.version

    def on_branch_started(self, event: BranchStarted, record: Record) -> None:
        self.setup = replace(self.setup, config=event.config)

    def on_config_changed(self, event: ConfigChanged, record: Record) -> None:
        before = opening(self.setup)
        self._configure(event.config)
        if (now := opening(self.setup)) != before and not self.conversation.empty:
            text = f"The user has changed your set-up. All of it is now:\n{now}"
            self.inbox.waiting[record.id] = MessageReceived("harness", text)

    def _configure(self, config: Config) -> None:
        if config.model != self.config.model:
            self.conversation.window = 0
        self.setup = replace(self.setup, config=config)

    def on_context_replaced(self, event: ContextReplaced, record: Record) -> None:
        self.setup = replace(self.setup, context=event.context)

    def on_session_resumed(self, event: SessionResumed, record: Record) -> None:
        if self.stopwatch.since is not None:
            self.stopwatch.since += record.time - self.now  # time without a daemon is not work


def _table() -> dict[type[Tagged], list[tuple[str, Callable[..., Any]]]]:
    table: dict[type[Tagged], list[tuple[str, Callable[..., Any]]]] = {}
    for part, owner in [("", Session), *((f.name, f.type) for f in msgspec.structs.fields(Session))]:
        for kind, handler in handlers(owner).items():
            table.setdefault(kind, []).append((part, handler))
    return table


_HANDLERS = _table()


def apply(state: Session, record: Record) -> None:
    event = record.event
    for part, handler in _HANDLERS.get(type(event), ()):
        handler(getattr(state, part) if part else state, event, record)
    if isinstance(event, Input):  # events that other actors put in the stream must leave no trace
        state.now = record.time


def begin(record: Record) -> Session:
    """The state to which a session's first event is applied."""
    assert isinstance(record.event, SessionCreated)
    return Session(record.session, record.event)


def fold(records: Iterable[Record], state: Session | None = None) -> Session | None:
    for record in records:
        state = state or begin(record)
        apply(state, record)
    return state


def fold_part(part: Part, read: Callable[[Iterable[type[Tagged]]], Iterable[Record]]) -> Part:
    """One part of a session's state, from only the events that it handles."""
    table = handlers(part)
    for record in read(table):
        table[type(record.event)](record.event, record)
    return part

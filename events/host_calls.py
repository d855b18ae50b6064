"""What a kernel may ask of its session. The tag is the name that the kernel calls."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from reprise.events.base import Tagged
from reprise.events.config import Context, Effort, Schema
from reprise.events.harness import Kind

Name = Annotated[str, Meta(pattern=r"^[\w][\w.-]{0,63}\Z")]
Text = Annotated[str, Meta(pattern=r"\S", max_length=4_000_000)]


class Call(Tagged, frozen=True, forbid_unknown_fields=True):
    pass


class Spawn(Call, frozen=True):
    task: Text
    name: Name | None = None
    model: str | None = None
    effort: Effort | None = None
    context: Context | None = None
    schema: Schema | None = None
    max_cost: Annotated[float, Meta(gt=0)] | None = None
    cwd: str | None = None
    read_only: bool = False


class AwaitChild(Call, frozen=True):
    name: str


class StopChild(Call, frozen=True):
    name: str


class ListChildren(Call, frozen=True):
    pass


class Send(Call, frozen=True):
    to: str  # a name from the kernel, which the session's actor turns into an id before it is logged
    text: Text
    follow_up: bool = False
    asleep: bool = False


class Llm(Call, frozen=True):
    prompt: Text
    model: str | None = None
    schema: Schema | None = None


class Compact(Call, frozen=True):
    instructions: str = ""


class Refine(Call, frozen=True):
    instructions: str = ""


class GetGoal(Call, frozen=True):
    pass


class EndGoal(Call, frozen=True):
    text: Text
    blocked: bool = False


class CreateHeartbeat(Call, frozen=True):
    text: Annotated[str, Meta(pattern=r"\S", max_length=4000)]
    every_s: Annotated[float, Meta(ge=0.1, le=1e9)]


class ListTimers(Call, frozen=True):
    pass


class CancelHeartbeat(Call, frozen=True):
    timer: int


class StartJob(Call, frozen=True):
    command: Annotated[str, Meta(pattern=r"\S", max_length=100_000)]
    cwd: str
    wait: bool = True
    environ: Annotated[str, Meta(pattern=r"^([0-9a-f]{64})?\Z")] = ""


class AwaitJob(Call, frozen=True):
    job: int


class StopJob(Call, frozen=True):
    job: int


class CallMcp(Call, frozen=True):
    server: str
    tool: str = ""  # "" lists them
    arguments: dict[str, Any] = {}


Autonomous = GetGoal | EndGoal | CreateHeartbeat | ListTimers | CancelHeartbeat | StartJob | AwaitJob | StopJob
Decided = CallMcp | Autonomous | Refine | Spawn | AwaitChild | StopChild | ListChildren | Send | Llm | Compact
"""Calls that a decider answers."""


class ReadHistory(Call, frozen=True):
    after: Annotated[int, Meta(ge=0, lt=2**62)] = 0
    elsewhere: bool = False
    # Other sessions' entries without this text may be left out.
    holding: Annotated[str, Meta(max_length=100, pattern="^[^%]*$")] = ""


class ListAgents(Call, frozen=True):
    pass


class Peek(Call, frozen=True):
    name: str


class ReadHarness(Call, frozen=True):
    """One entry by name, a search, or with neither all of a kind."""

    kind: Kind | None = None
    name: str | None = None
    query: str | None = None
    limit: int = 10


class EditHarness(Call, frozen=True):
    op: Literal["create", "update", "delete"]
    kind: Kind
    name: str
    content: Text | None = None
    description: str | None = None
    version: int | None = None


AnyCall = ReadHarness | EditHarness | Decided | ReadHistory | ListAgents | Peek

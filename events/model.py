"""The life of a model call: planned, granted its budget, requested, then replied or failed."""

from typing import Any, Literal

from reprise.events.base import Decision, Input
from reprise.events.config import Schema
from reprise.events.values import Value

Purpose = Literal["turn", "llm", "compact", "refine", "review"]
Block = dict[str, Any]  # a content block, in the shape of the Messages API


class Usage(Value, frozen=True):
    input: int = 0
    cache_write: int = 0
    cache_read: int = 0
    output: int = 0
    cost: float | None = None  # None: the model has no known price

    @property
    def tokens(self) -> int:
        """What a token limit counts."""
        return self.input + self.cache_write + self.output


class CallPlanned(Decision, frozen=True):
    """Its event id is the `call` of the events that follow."""

    purpose: Purpose
    model: str
    question: str = ""  # all but a turn have one
    fresh: bool = False  # asked alone, not at the end of the conversation
    schema: Schema | None = None
    repair: bool = False
    asker: int = 0  # the ticket of the host call, or the refiner's errand, that waits for it


class CallGranted(Input, frozen=True):
    call: int
    max_tokens: int
    reserved: Usage


class CallDenied(Input, frozen=True):
    call: int
    reason: str


class ModelRequested(Decision, frozen=True):
    call: int
    purpose: Purpose
    options: dict[str, Any]  # the body, less the prompt and the messages
    digest: str


class ModelReplied(Input, frozen=True):
    call: int
    purpose: Purpose
    blocks: list[Block]
    stop: str
    usage: Usage
    window: int = 0

    @property
    def text(self) -> str:
        return "\n".join(block["text"] for block in self.blocks if block["type"] == "text").strip()


class ModelFailed(Input, frozen=True):
    call: int
    kind: Literal["transient", "rate_limit", "overflow", "fatal", "cancelled", "lost"]
    message: str
    usage: Usage = Usage()
    retry_after_s: float = 0.0
    window: int = 0  # if the service named it


class RetryScheduled(Decision, frozen=True):
    call: int
    model: str
    attempt: int
    at: float


class CallDropped(Decision, frozen=True):
    """Nobody wants the reply any more."""

    call: int


class SpendCharged(Input, frozen=True):
    """What the runs inside a `refine.check` used."""

    usage: Usage

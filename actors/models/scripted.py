"""A model played by a Python function: `--model script:FILE.py`, where the file defines `reply(request)`."""

import itertools
import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import trio

from reprise.actors.models.exchange import Exchange, ServiceFault
from reprise.actors.models.faults import classify
from reprise.events.model import Block, Usage


@dataclass
class Reply:
    blocks: list[Block] = field(default_factory=list)
    stop: str = "end_turn"
    output_tokens: int = 0  # 0: as many as its size suggests
    status: int = 200
    error: str = ""
    headers: dict[str, str] = field(default_factory=dict)


def say(text: str, stop: str = "end_turn") -> Reply:
    return Reply([{"type": "text", "text": text}], stop)


def cell(*sources: str, stop: str = "tool_use") -> Reply:
    return Reply([{"type": "tool_use", "name": "ipython", "input": {"code": source}} for source in sources], stop)


def fail(status: int, error: str = "scripted fault", retry_after: float | None = None) -> Reply:
    return Reply(status=status, error=error, headers={} if retry_after is None else {"retry-after": str(retry_after)})


def leaves(blocks: list[Block]) -> Iterator[Block]:
    for block in blocks:
        yield block
        yield from block.get("content", [])


def _text(messages: list[dict[str, Any]]) -> str:
    return "\n".join(block["text"] for message in messages for block in leaves(message["content"]) if "text" in block)


@dataclass
class Request:
    """What a real model would have been sent."""

    body: dict[str, Any]
    session: str
    purpose: str

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def step(self) -> int:
        """How many replies the present context holds."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def first_text(self) -> str:
        """Everything before the first reply: the environment and the task."""
        return _text(list(itertools.takewhile(lambda message: message["role"] == "user", self.messages)))

    @property
    def last_text(self) -> str:
        """Everything since the latest reply."""
        return _text(list(itertools.takewhile(lambda message: message["role"] == "user", self.messages[::-1]))[::-1])

    @property
    def all_text(self) -> str:
        return _text(self.messages)


@lru_cache(maxsize=64)
def _load(source: str, name: str) -> Callable[[Request], Reply | str]:
    namespace: dict[str, Any] = {"say": say, "cell": cell, "fail": fail}
    exec(compile(source, name, "exec"), namespace)
    if not callable(function := namespace.get("reply")):
        raise ValueError("it defines no function reply(request)")
    return function  # type: ignore[no-any-return]


def _play(exchange: Exchange, body: bytes) -> Reply:
    try:
        reply = _load(exchange.script, exchange.model)(Request(json.loads(body), exchange.session, exchange.purpose))
    except (Exception, SystemExit) as error:
        raise ServiceFault("fatal", f"the scripted model {exchange.model} failed: {error!r}") from error
    if not isinstance(reply, Reply | str):
        raise ServiceFault("fatal", f"{exchange.model} must return say(...), cell(...), fail(...) or a str")
    return say(reply) if isinstance(reply, str) else reply


async def complete(exchange: Exchange) -> None:
    body = exchange.request.body()
    fill(exchange, await trio.to_thread.run_sync(_play, exchange, body, abandon_on_cancel=True), len(body))


def fill(exchange: Exchange, reply: Reply, request_bytes: int) -> None:
    if reply.status != 200:
        raise classify(reply.status, reply.error, reply.headers, exchange.model, "the script")
    exchange.blocks = [
        {**b, "id": f"toolu_{secrets.token_hex(8)}"} if b["type"] == "tool_use" else b for b in reply.blocks
    ]
    output = min(reply.output_tokens or len(json.dumps(reply.blocks)) // 4, exchange.request.options["max_tokens"])
    exchange.usage, exchange.stop = Usage(input=request_bytes // 4, output=output), reply.stop

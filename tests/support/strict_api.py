"""A loopback Messages API that refuses what the real one refuses. A policy function plays the model:

with StrictApi(lambda request: cell("print(6 * 7)") if request.step == 0 else say(request.last_text)) as api:
    ...  # run Reprise with ANTHROPIC_BASE_URL=api.url
    assert not api.refusals
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    500: "api_error",
    529: "overloaded_error",
}
IMAGE_TOKENS = 1500


@dataclass
class Reply:
    blocks: list[Json] = field(default_factory=list)
    stop: str = "end_turn"
    status: int = 200
    error: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    cut: str = ""  # before message_stop: "drop" the connection, "close" it cleanly, or send an "error"
    output_tokens: int | None = None


def say(text: str, **options: Any) -> Reply:
    return Reply([{"type": "text", "text": text}], **options)


def cell(*sources: str, **options: Any) -> Reply:
    calls = [{"type": "tool_use", "name": "ipython", "input": {"code": s}} for s in sources]
    return Reply(calls, **{"stop": "tool_use", **options})


def fail(status: int, error: str = "injected", **headers: str) -> Reply:
    return Reply(status=status, error=error, headers={k.replace("_", "-"): v for k, v in headers.items()})


def blocks_of(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or [])


def leaves(content: Any) -> Iterator[Json]:
    for block in blocks_of(content):
        yield block
        if block["type"] == "tool_result":
            yield from leaves(block.get("content") or [])


def text_of(content: Any) -> str:
    return "\n".join(b["text"] for b in leaves(content) if b["type"] == "text")


@dataclass
class Request:
    body: Json
    headers: dict[str, str]
    size: int
    arrived: float
    answered: float = 0.0
    usage: Json = field(default_factory=dict)

    @property
    def messages(self) -> list[Json]:
        return self.body["messages"]

    @property
    def purpose(self) -> str:
        return self.headers.get("x-reprise-purpose", "turn")

    @property
    def session(self) -> str:
        return self.headers["x-reprise-session"]

    @property
    def step(self) -> int:
        return sum(m["role"] == "assistant" for m in self.messages)

    @property
    def first_text(self) -> str:
        opening = itertools.takewhile(lambda m: m["role"] != "assistant", self.messages)
        return "\n".join(text_of(m["content"]) for m in opening)

    @property
    def last_text(self) -> str:
        """Everything after the model's latest message."""
        news = itertools.takewhile(lambda m: m["role"] != "assistant", reversed(self.messages))
        return "\n".join(text_of(m["content"]) for m in reversed(list(news)))

    @property
    def all_text(self) -> str:
        parts = [self.body.get("system") or [], *(m["content"] for m in self.messages)]
        return "\n".join(map(text_of, parts))


class Refused(Exception):
    pass


def bare(block: Json) -> Json:
    """A block as the prefix check sees it: no cache marker, no null fields, no string shorthand."""
    kept = {k: v for k, v in block.items() if k != "cache_control" and v is not None}
    if kept.get("type") == "tool_result":
        kept["content"] = [bare(b) for b in blocks_of(kept.get("content"))]
    return kept


def tokens(block: Json) -> int:
    if block.get("type") == "image":
        return IMAGE_TOKENS
    if block.get("type") == "tool_result":
        return 10 + sum(map(tokens, blocks_of(block.get("content"))))
    return len(json.dumps(bare(block), ensure_ascii=False)) // 4


def check_image(block: Json, where: str) -> None:
    data = block["source"].get("data", "")
    if len(data) > 5 * 2**20:
        raise Refused(f"{where}: image exceeds 5 MB maximum")
    head = base64.b64decode(data[:64])
    if head.startswith(b"\x89PNG") != (block["source"].get("media_type") == "image/png"):
        raise Refused(f"{where}: image does not match the provided media type")
    if head.startswith(b"\x89PNG") and max(struct.unpack(">II", head[16:24])) > 8000:
        raise Refused(f"{where}: at least one of the image dimensions exceed max allowed size: 8000 pixels")


def check_shape(body: Json) -> None:
    messages = body.get("messages")
    if not messages or not body.get("model") or not body.get("max_tokens"):
        raise Refused("model, max_tokens and messages are required")
    if messages[0]["role"] != "user" or messages[-1]["role"] == "assistant":
        raise Refused("the conversation must start and end with a user message")
    if (body.get("tool_choice") or {}).get("type") in ("any", "tool"):
        raise Refused("tool_choice: forced tool use is not supported for this model")
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("The request body is not valid JSON: no low surrogate in string") from None
    seen: set[str] = set()
    owed: list[str] = []
    for index, message in enumerate(messages):
        where, blocks = f"messages.{index}", blocks_of(message["content"])
        if not blocks:
            raise Refused(f"{where}: all messages must have non-empty content")
        for block in leaves(blocks):
            if block["type"] == "text" and not block["text"].strip():
                raise Refused(f"{where}: text content blocks must contain non-whitespace text")
            if block["type"] == "image":
                check_image(block, where)
            if block["type"] == "tool_result" and block.get("is_error") and not block.get("content"):
                raise Refused(f"{where}: content cannot be empty if `is_error` is true")
        results = [b["tool_use_id"] for b in blocks if b["type"] == "tool_result"]
        if sorted(b.get("tool_use_id", "") for b in blocks[: len(owed)]) != sorted(owed):
            raise Refused(f"{where}: `tool_use` ids were found without `tool_result` blocks immediately after")
        if len(results) != len(owed):
            raise Refused(f"{where}: unexpected `tool_use_id` found in `tool_result` blocks")
        owed = [b["id"] for b in blocks if b["type"] == "tool_use"]
        if seen & set(owed):
            raise Refused(f"{where}: `tool_use` ids must be unique")
        seen.update(owed)


def walk(body: Json) -> Iterator[tuple[str, Json, str, int]]:
    """Yield (place, block, digest, tokens so far). Thinking is no part of a later block's prefix."""
    digest, total = hashlib.sha256(), 0
    parts = [("tools", body.get("tools") or []), ("system", blocks_of(body.get("system")))]
    parts += [(f"messages.{i}", blocks_of(m["content"])) for i, m in enumerate(body["messages"])]
    for place, blocks in parts:
        for block in blocks:
            if block.get("type") != "thinking":
                digest.update(json.dumps(bare(block), sort_keys=True).encode())
                total += tokens(block)
            yield place, block, digest.hexdigest(), total


class StrictApi:
    """With strict=False nothing is checked or signed, so that a benchmark times only its client."""

    def __init__(self, policy: Callable[[Request], Reply], *, strict: bool = True, window: int = 1_000_000):
        self.policy, self.strict, self.window = policy, strict, window
        self.requests: list[Request] = []
        self.refusals: list[str] = []
        self._cached: set[str] = set()
        self._ids = itertools.count(1)
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.api = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self) -> StrictApi:
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def admit(self, request: Request) -> str:
        """Check the request, fill in its usage, and return the signature for the reply's thinking."""
        check_shape(request.body)
        path = list(walk(request.body))
        for place, block, digest, _ in path:
            if block.get("type") == "thinking" and block.get("signature") != digest:
                raise Refused(
                    f"{place}: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                )
        total = path[-1][3]
        if total > self.window:
            raise Refused(f"prompt is too long: {total} tokens > {self.window} maximum")
        marks = [i for i, (_, block, _, _) in enumerate(path) if block.get("cache_control")]
        if request.body.get("cache_control"):
            marks.append(len(path) - 1)
        if len(set(marks)) > 4:
            raise Refused("A maximum of 4 blocks with cache_control may be provided")
        looked_at = (path[i] for mark in marks for i in range(max(0, mark - 20), mark + 1))
        read = max((count for _, _, digest, count in looked_at if digest in self._cached), default=0)
        written = max((path[mark][3] for mark in marks), default=0) - read
        self._cached.update(path[mark][2] for mark in marks)
        request.usage = {
            "input_tokens": total - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
        }
        return path[-1][2]

    def answer(self, request: Request) -> tuple[Reply, Json]:
        thinking = []
        request.usage = {"input_tokens": 10}
        if self.strict:
            try:
                thinking = [{"type": "thinking", "thinking": "", "signature": self.admit(request)}]
            except Refused as refusal:
                self.refusals.append(str(refusal))
                return fail(400, str(refusal)), {}
        self.requests.append(request)
        reply = self.policy(request)
        blocks = [{**b, "id": f"toolu_{next(self._ids):08d}"} if b["type"] == "tool_use" else b for b in reply.blocks]
        request.usage["output_tokens"] = reply.output_tokens or 1 + sum(map(tokens, blocks))
        return reply, {
            "id": f"msg_{next(self._ids):08d}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": thinking + blocks,
            "stop_reason": reply.stop,
            "stop_sequence": None,
            "usage": request.usage,
        }


def stream(message: Json) -> Iterator[Json]:
    opening = {**message, "content": [], "stop_reason": None, "usage": {**message["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            empty, delta = {"text": ""}, {"type": "text_delta", "text": block["text"]}
        elif block["type"] == "thinking":
            empty, delta = {"signature": ""}, {"type": "signature_delta", "signature": block["signature"]}
        else:
            source = json.dumps(block["input"])
            if message["stop_reason"] == "max_tokens":
                source = source[: len(source) * 3 // 4]
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": source}
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": message["usage"]}
    yield {"type": "message_stop"}


def error_body(status: int, message: str) -> Json:
    return {"type": "error", "error": {"type": ERROR_TYPES[status], "message": message}}


class _Server(ThreadingHTTPServer):
    api: StrictApi
    request_queue_size = 512

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a client may hang up at any time
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def log_message(self, *_: Any) -> None:
        pass

    def send(self, status: int, payload: bytes, kind: str, headers: dict[str, str], missing: int = 0) -> None:
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": str(len(payload) + missing), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(payload)
        self.close_connection = bool(missing)

    def send_json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        self.send(status, json.dumps(body).encode(), "application/json", headers or {})

    def do_GET(self) -> None:
        self.send_json(404, error_body(404, self.path))

    def do_POST(self) -> None:
        raw = self.rfile.read(int(self.headers["content-length"]))
        arrived = time.monotonic()
        if self.path.partition("?")[0] != "/v1/messages":
            return self.do_GET()
        if len(raw) > 32 * 2**20:
            self.server.api.refusals.append("request exceeds 32 MB")
            return self.send_json(413, error_body(413, "Request exceeds the maximum size"))
        request = Request(json.loads(raw), {k.lower(): v for k, v in self.headers.items()}, len(raw), arrived)
        reply, message = self.server.api.answer(request)
        if reply.status != 200:
            request.answered = time.monotonic()
            return self.send_json(reply.status, error_body(reply.status, reply.error), reply.headers)
        if not request.body.get("stream"):
            request.answered = time.monotonic()
            return self.send_json(200, message)
        events = list(stream(message))
        if reply.cut:
            events[-2:] = [error_body(529, "Overloaded")] if reply.cut == "error" else []
        payload = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
        request.answered = time.monotonic()
        self.send(200, payload, "text/event-stream", reply.headers, missing=reply.cut == "drop")

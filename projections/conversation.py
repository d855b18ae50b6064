"""The conversation as the model sees it. Each block is encoded once; a request only joins them."""

import hashlib
from typing import Any

import msgspec
from msgspec.json import decode, encode

from reprise.events.kernel import CellFinished, CellSkipped
from reprise.events.model import Block, ModelFailed, ModelReplied, ModelRequested
from reprise.events.record import Record
from reprise.events.session import ContextOpened, SessionCreated, TextAppended
from reprise.projections import dialects
from reprise.projections.dialects import THINKING as THINKING

CUT_SHORT = ("max_tokens", "model_context_window_exceeded")
NO_IMAGES = "the model takes no images, so they are left out from now on"
IMAGE_BYTES = 5000  # an image counts as this much text


def text_block(text: str) -> Block:
    return {"type": "text", "text": text}


def message(role: bytes, blocks: list[bytes]) -> bytes:
    return b'{"role":"%b","content":[%b]}' % (role, b",".join(blocks))


def usable(reply: ModelReplied) -> list[Block]:
    """The part of a reply that the service will accept back."""
    blocks = [] if reply.stop == "refusal" else [b for b in reply.blocks if b["type"] != "text" or b["text"].strip()]
    if reply.stop in CUT_SHORT:
        blocks = blocks[: next((i for i, block in enumerate(blocks) if block["type"] == "tool_use"), None)]
    while blocks and blocks[-1]["type"] in THINKING:
        blocks.pop()
    return blocks


def result_text(id: int, result: CellFinished) -> str:
    output = result.output.rstrip() or ("" if result.note or result.images else "(no output)")
    return "\n".join(filter(None, (f"#{id}", output, result.note and f"[{result.note}]")))


class Request(msgspec.Struct, frozen=True):
    """A request by reference: `messages` only grows, so its first `count` items never change."""

    options: dict[str, Any]
    prompt: bytes
    messages: list[bytes]
    count: int
    tail: list[bytes]
    tokens: int  # an estimate, for a service that reports none
    call_ids: set[str]
    views: dict[str, list[bytes]] | None  # None if the messages go as they are

    def body(self) -> bytes:
        options, messages, tail, first = self.options, self.messages, self.tail, list[bytes]()
        if self.views is not None:
            view = self.views.setdefault(f"{dialects.origin(options)} {options.get('blind')}", [])
            view += (dialects.convert(options, item) for item in messages[len(view) : self.count])
            messages, tail = view, [dialects.convert(options, item) for item in tail]
        if "api" in options:
            head, first = dialects.opening(options, self.prompt)
        else:
            head = encode(options)[:-1] + self.prompt + b',"messages":['
        return b"".join((head, b",".join(first + messages[: self.count] + tail), b"]}"))


class Conversation(msgspec.Struct):
    prompt: bytes = b""  # the base prompt and the tool, as they stand in a body
    messages: list[bytes] = []
    gathering: list[bytes] = []  # the blocks of the next user message
    owed: list[Block] = []  # tool calls without a result
    chain: bytes = b""  # a running hash of all of the above
    measured_tokens: int = 0  # as the service last reported
    unmeasured_bytes: int = 0  # added since
    size_bytes: int = 0
    images: int = 0
    window: int = 0
    sent: dict[int, ModelRequested] = {}  # by call, while it is on the wire
    windows: dict[str, int] = {}  # by model, as its service named it in a refusal
    blind: set[str] = set()  # models that refused an image
    mixed: bool = False  # some reply came from an API other than Anthropic's
    call_ids: set[str] = set()  # of such replies, whose servers may repeat one
    views: dict[str, list[bytes]] = {}  # a cache: `messages` so far, as each other API takes them

    @property
    def empty(self) -> bool:
        return not self.messages and not self.gathering

    def tokens(self, bytes_per_token: int) -> int:
        return self.measured_tokens + self.unmeasured_bytes // bytes_per_token

    def digest(self, options: dict[str, Any], question: str, fresh: bool) -> str:
        return hashlib.sha256(encode((options, question)) + (b"" if fresh else self.chain)).hexdigest()[:32]

    def request(self, options: dict[str, Any], question: str, fresh: bool) -> Request:
        asked = [message(b"user", [encode(text_block(question))])] if question else []
        views, tokens = self.views if self.mixed or "api" in options else None, len(question) // 3 + 1
        if fresh:
            return Request(options, b"", [], 0, asked, tokens, set(), views)
        # A question cannot follow an unanswered tool call, so it goes before that reply.
        count = len(self.messages) - bool(self.owed)
        tail = ([message(b"user", self.gathering)] if self.gathering and not self.owed else []) + asked
        return Request(options, self.prompt, self.messages, count, tail, tokens + self.tokens(3), self.call_ids, views)

    def whole(self) -> list[bytes]:
        return self.messages + ([message(b"user", self.gathering)] if self.gathering else [])

    def _count(self, block: Block) -> bytes:
        data = encode(block)
        images = [part for part in block.get("content", ()) if part["type"] == "image"]
        self.chain = hashlib.sha256(self.chain + data).digest()
        self.size_bytes += len(data)
        self.images += len(images)
        self.unmeasured_bytes += len(data) + sum(IMAGE_BYTES - len(image["source"]["data"]) for image in images)
        return data

    def _seal(self) -> None:
        if self.gathering:
            self.messages.append(message(b"user", self.gathering))
            self.gathering = []

    def _answer(self, content: list[Block], failed: bool) -> None:
        block = {"type": "tool_result", "tool_use_id": self.owed.pop(0)["id"], "content": content}
        self.gathering.append(self._count({**block, "is_error": True} if failed else block))

    def on_session_created(self, event: SessionCreated, record: Record) -> None:
        if event.origin:
            return
        # This cache mark is shared by every session; the one in a request's options follows the conversation.
        system = {**text_block(event.system), "cache_control": {"type": "ephemeral"}}
        self.prompt = b',"tools":[%b],"system":[%b]' % (encode(event.tool), encode(system))
        self.chain = hashlib.sha256(self.prompt).digest()
        self.unmeasured_bytes = len(self.prompt)

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        self.gathering.append(self._count(text_block(event.text)))

    def on_model_requested(self, event: ModelRequested, record: Record) -> None:
        self.sent[event.call] = event
        if event.purpose == "turn":
            self._seal()

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        self.sent.pop(event.call, None)
        if event.purpose != "turn":
            return
        if blocks := usable(event):
            self.messages.append(message(b"assistant", [self._count(block) for block in blocks]))
            self.owed = [block for block in blocks if block["type"] == "tool_use"]
            self.mixed |= "origin" in blocks[0]
            self.call_ids.update(block["id"] for block in self.owed if "origin" in block)
        self.window = min(self.window or event.window, event.window or self.window)
        if event.usage.tokens:
            self.measured_tokens, self.unmeasured_bytes = event.usage.tokens + event.usage.cache_read, 0

    def on_model_failed(self, event: ModelFailed, record: Record) -> None:
        if not (sent := self.sent.pop(event.call, None)):
            return
        if event.message.startswith(NO_IMAGES):
            self.blind.add(sent.options["model"])
        if event.window:
            self.windows[sent.options["model"]] = event.window
            self.window = event.window if sent.purpose in ("turn", "compact") else self.window

    def on_cell_finished(self, event: CellFinished, record: Record) -> None:
        if not self.owed:  # the user's own cell
            return
        sources = [{"type": "base64", "media_type": image.media_type, "data": image.data} for image in event.images]
        images = [{"type": "image", "source": source} for source in sources]
        # The service takes only text in a result that is marked as an error.
        self._answer([text_block(result_text(record.id, event)), *images], event.status != "ok" and not images)

    def on_cell_skipped(self, event: CellSkipped, record: Record) -> None:
        self._answer([text_block(f"#{record.id}\n[{event.reason}]")], True)

    def on_context_opened(self, event: ContextOpened, record: Record) -> None:
        kept = [decode(item) for item in self.whole()[-event.kept :]] if event.kept else []
        self.messages, self.views, self.size_bytes, self.images = [], {}, 0, 0
        self.measured_tokens, self.unmeasured_bytes = 0, len(self.prompt)
        self.gathering = [self._count(text_block(event.text))]
        for item in kept:
            blocks = [self._count(block) for block in item["content"] if block["type"] not in THINKING]
            if item["role"] == "user":
                self.gathering += blocks
            else:
                self._seal()
                self.messages.append(message(b"assistant", blocks))

"""Chat Completions and Responses streams, read into the blocks that the log keeps."""

import json
import re
import secrets
from dataclasses import dataclass
from typing import Any

from reprise.actors.models.exchange import Exchange, arguments
from reprise.events.model import Block, Usage
from reprise.projections.dialects import Json, origin

_STOPS = {
    "length": "max_tokens",
    "max_output_tokens": "max_tokens",
    "model_context_window_exceeded": "model_context_window_exceeded",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_BROKEN = ("error", "abort", "network_error", "insufficient_system_resource")
_DELTAS = {"output_text": "text", "reasoning_text": "thinking", "function_call_arguments": "code"}


@dataclass
class Failure(Exception):
    body: Any


class _Reader:
    def __init__(self, exchange: Exchange) -> None:
        self.exchange, self.ending, self.refused = exchange, "", False
        self.usage: Json = {}
        exchange.usage = Usage(input=exchange.request.tokens)  # what a stream that breaks is charged

    def show(self, kind: str, piece: str) -> None:
        self.exchange.streamed.setdefault(kind, []).append(piece)

    def add(self, block: Block, native: Json) -> None:
        self.exchange.blocks.append({**block, "origin": origin(self.exchange.request.options), "native": native})

    def add_call(self, id: str | None, name: str, source: str, native: Json) -> None:
        """A later request may go to any provider, and each needs ids that are plain and unique."""
        taken = id in self.exchange.request.call_ids or any(b.get("id") == id for b in self.exchange.blocks)
        if taken or not re.fullmatch(r"[\w-]{9,40}", id or "", re.ASCII):
            id = secrets.token_hex(5)[:9]
        self.add({"type": "tool_use", "id": id, "name": name or "unnamed", "input": arguments(source)}, native)

    def settle(self, input: str, output: str) -> None:
        exchange, details = self.exchange, self.usage.get(f"{input}_details") or {}
        read, written = (int(details.get(name) or 0) for name in ("cached_tokens", "cache_write_tokens"))
        guess = min(sum(map(len, exchange.so_far().values())) // 3 + 1, exchange.request.options["max_tokens"])
        fresh = max(0, int(self.usage.get(input) or exchange.request.tokens) - read - written)
        exchange.usage = Usage(fresh, written, read, int(self.usage.get(output) or guess))
        if self.ending and self.ending not in _BROKEN:
            calls = any(block["type"] == "tool_use" for block in exchange.blocks)
            exchange.stop = "refusal" if self.refused else _STOPS.get(self.ending, "tool_use" if calls else "end_turn")


class ChatReader(_Reader):
    def __init__(self, exchange: Exchange) -> None:
        super().__init__(exchange)
        self.calls: list[Json] = []
        self.reasoning: Json = {}  # the fields that it came in, and goes back in

    def read(self, chunk: Any) -> None:
        self.usage = chunk.get("usage") or self.usage
        for choice in chunk.get("choices") or ():
            self.ending, delta = choice.get("finish_reason") or self.ending, choice.get("delta") or {}
            self.refused |= bool(delta.get("refusal"))
            text = delta.get("content") or delta.get("refusal") or ""
            self.show("text", text if isinstance(text, str) else "".join(part.get("text", "") for part in text))
            if names := [name for name in ("reasoning_content", "reasoning") if delta.get(name)]:
                self.reasoning |= dict.fromkeys(names)
                self.show("thinking", delta[names[0]])
            for detail in delta.get("reasoning_details") or ():
                self.read_detail(detail, self.reasoning.setdefault("reasoning_details", []))
            for piece in delta.get("tool_calls") or ():
                self.read_call(piece, piece.get("function") or {})

    def read_detail(self, piece: Json, details: list[Json]) -> None:
        """Text and summaries come in pieces, and a signature, which covers the whole, comes last."""
        field, last = piece["type"].removeprefix("reasoning."), details[-1] if details else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index")) and not last.get("signature")
        if same and field in ("text", "summary"):
            last |= {k: v for k, v in piece.items() if v} | {field: (last.get(field) or "") + (piece.get(field) or "")}
        else:
            details.append(piece)

    def read_call(self, piece: Json, function: Json) -> None:
        """Some servers give every call the same index, or none, or the same id, or its arguments already parsed."""
        id, name, source = piece.get("id"), function.get("name"), function.get("arguments") or ""
        source = source if isinstance(source, str) else json.dumps(source)
        call = next((call for call in reversed(self.calls) if call["index"] == piece.get("index")), None)
        if call and name and source.startswith("{") and "code" in arguments("".join(call["source"])):
            call = None
        if not call or (name and id and call["id"] not in (None, id)):
            self.calls.append(call := {"index": piece.get("index"), "id": None, "name": "", "source": []})
        call |= {"id": call["id"] or id, "name": call["name"] or name}
        call["source"].append(source)
        self.show("code", source)

    def finish(self) -> None:
        said = self.exchange.so_far()
        if self.reasoning:
            self.add({"type": "thinking", "thinking": said.get("thinking", "")}, self.reasoning)
        if said.get("text"):
            self.add({"type": "text", "text": said["text"]}, {})
        for call in self.calls:
            self.add_call(call["id"], call["name"], "".join(call["source"]), {})
        self.settle("prompt_tokens", "completion_tokens")


class ResponsesReader(_Reader):
    def read(self, event: Any) -> None:
        match event["type"].removeprefix("response.").split("."):
            case [kind, "delta"] if kind in _DELTAS:
                self.show(_DELTAS[kind], event["delta"])
            case ["output_item", "done"]:
                self.read_item(event["item"])
            case ["completed" | "incomplete" as status]:
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                self.ending = status if status == "completed" else reason if reason in _STOPS else "length"
                self.usage = event["response"].get("usage") or {}
            case ["failed" | "error"]:
                raise Failure(event["response"]["error"] if "response" in event else event)

    def read_item(self, item: Json) -> None:
        native = {name: item[name] for name in ("id", "phase") if item.get(name)}
        if item["type"] == "function_call":
            self.add_call(item.get("call_id"), item["name"], item["arguments"], native)
        elif item["type"] == "message":
            self.refused |= any(part["type"] == "refusal" for part in item["content"])
            text = "".join(part.get("text") or part.get("refusal") or "" for part in item["content"])
            self.add({"type": "text", "text": text}, native)
        elif item["type"] == "reasoning" and (item.get("encrypted_content") or item.get("content")):
            text = "\n\n".join(part["text"] for part in item.get("summary") or item.get("content") or ())
            kept = {name: value for name, value in item.items() if name != "status" and value is not None}
            self.add({"type": "thinking", "thinking": text}, kept)

    def finish(self) -> None:
        self.settle("input_tokens", "output_tokens")

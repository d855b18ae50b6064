"""The log's messages as another API takes them. Each is converted alone, so requests still only grow.

A block from an OpenAI-style API names its `origin`, and keeps under `native` what only that origin may see again.
"""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.json import decode, encode

from reprise.events.model import Block

THINKING = ("thinking", "redacted_thinking")
UNSEEN = {"type": "text", "text": "[An image was left out: this model takes none.]"}
Json = dict[str, Any]


def origin(options: Json) -> str:
    return f"{options['api']} {options['model']}" if "api" in options else ""


def opening(options: Json, prompt: bytes) -> tuple[bytes, list[bytes]]:
    """A body up to the bracket that opens its messages, and the message that holds the base prompt, if one does."""
    fields, first = dict(options["fields"]), []
    if prompt:
        parts = decode(b"{%b}" % prompt[1:])
        system, tool = parts["system"][0]["text"], parts["tools"][0]
        tool["parameters"] = tool.pop("input_schema")
        if options["api"] == "chat":
            fields["tools"] = [{"type": "function", "function": tool}]
            first = [encode({"role": "system", "content": system})]
        else:
            fields |= {"tools": [{"type": "function", **tool, "strict": False}], "instructions": system}
    return encode(fields)[:-1] + (b',"messages":[' if options["api"] == "chat" else b',"input":['), first


def convert(options: Json, encoded: bytes) -> bytes:
    message, own, blocks = decode(encoded), origin(options), []
    for block in message["content"]:
        if block.pop("origin", "") != own:
            block.pop("native", None)
            if block["type"] in THINKING:
                continue
        if options.get("blind") and "content" in block:
            block["content"] = [UNSEEN if part["type"] == "image" else part for part in block["content"]]
        blocks.append(block)
    if not own:
        return encode({**message, "content": blocks})
    return b",".join(map(encode, _WRITERS[options["api"], message["role"]](blocks, options["model"])))


def _text(blocks: list[Block]) -> str:
    return "\n\n".join(block["text"] for block in blocks if block["type"] == "text")


def _images(result: Block) -> list[str]:
    sources = (part["source"] for part in result["content"] if part["type"] == "image")
    return [f"data:{source['media_type']};base64,{source['data']}" for source in sources]


def _function(call: Block) -> Json:
    return {"name": call["name"], "arguments": encode(call["input"]).decode()}


def _chat_user(blocks: list[Block], model: str) -> Iterator[Json]:
    shown: list[Json] = []  # a tool's message holds only text, so its images follow in the user's
    for result in (block for block in blocks if block["type"] == "tool_result"):
        yield {"role": "tool", "tool_call_id": result["tool_use_id"], "content": _text(result["content"])}
        for url in _images(result):
            label = f"An image from {_text(result['content']).split()[0]}:"
            shown += [{"type": "text", "text": label}, {"type": "image_url", "image_url": {"url": url}}]
    if content := [*shown, *(block for block in blocks if block["type"] == "text")] if shown else _text(blocks):
        yield {"role": "user", "content": content}


def _chat_assistant(blocks: list[Block], model: str) -> Iterator[Json]:
    message: Json = {"role": "assistant", "content": _text(blocks)}
    if "deepseek" in model.lower():  # it demands the field, even where compaction or another model left no reasoning
        message["reasoning_content"] = ""
    for block in blocks:
        if block["type"] == "thinking":  # a null stands for the block's text, which is logged once
            message |= {name: value or block["thinking"] for name, value in block["native"].items()}
        elif block["type"] == "tool_use":
            call = {"id": block["id"], "type": "function", "function": _function(block)}
            message.setdefault("tool_calls", []).append(call)
    yield message


def _responses_user(blocks: list[Block], model: str) -> Iterator[Json]:
    for result in (block for block in blocks if block["type"] == "tool_result"):
        text = _text(result["content"])
        images = [{"type": "input_image", "image_url": url} for url in _images(result)]
        output = [{"type": "input_text", "text": text}, *images] if images else text
        yield {"type": "function_call_output", "call_id": result["tool_use_id"], "output": output}
    if text := _text(blocks):
        yield {"role": "user", "content": text}


def _responses_assistant(blocks: list[Block], model: str) -> Iterator[Json]:
    reasoned = any(block["type"] == "thinking" for block in blocks)
    for block in blocks:
        # An item's id ties it to the reasoning before it, and is refused once compaction has removed that.
        native = {name: value for name, value in block.get("native", {}).items() if reasoned or name != "id"}
        if block["type"] == "thinking":
            yield native
        elif block["type"] == "tool_use":
            yield {"type": "function_call", "call_id": block["id"], **_function(block), **native}
        elif "id" in native:
            content = [{"type": "output_text", "text": block["text"], "annotations": []}]
            yield {"type": "message", "role": "assistant", "status": "completed", "content": content, **native}
        else:
            yield {"role": "assistant", "content": block["text"], **native}


_WRITERS: dict[tuple[str, str], Callable[[list[Block], str], Iterator[Json]]] = {
    ("chat", "user"): _chat_user,
    ("chat", "assistant"): _chat_assistant,
    ("responses", "user"): _responses_user,
    ("responses", "assistant"): _responses_assistant,
}

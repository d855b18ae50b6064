"""The rules of the Messages API: what it refuses, and how it counts tokens and finds a cached prefix."""

import base64
import hashlib
import json
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from support.strict_http import Refused, need

Json = dict[str, Any]
IMAGE_TOKENS = 1500


def blocks_of(content: Any) -> list[Json]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return list(content or [])


def leaves(content: Any) -> Iterator[Json]:
    for block in blocks_of(content):
        yield block
        if block["type"] == "tool_result":
            yield from leaves(block.get("content") or [])


def text_of(content: Any) -> str:
    return "\n".join(b["text"] for b in leaves(content) if b["type"] == "text")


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
    need(len(data) <= 5 * 2**20, f"{where}: image exceeds 5 MB maximum")
    head = base64.b64decode(data[:64])
    is_png = head.startswith(b"\x89PNG")
    says_png = block["source"].get("media_type") == "image/png"
    need(is_png == says_png, f"{where}: image does not match the provided media type")
    if is_png:
        size = struct.unpack(">II", head[16:24])
        need(max(size) <= 8000, f"{where}: at least one of the image dimensions exceed max allowed size: 8000 pixels")


def check_blocks(blocks: list[Json], where: str) -> None:
    need(blocks, f"{where}: all messages must have non-empty content")
    for block in leaves(blocks):
        if block["type"] == "text":
            need(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
        elif block["type"] == "image":
            check_image(block, where)
        elif block["type"] == "tool_result" and block.get("is_error"):
            need(block.get("content"), f"{where}: content cannot be empty if `is_error` is true")


def check_results(blocks: list[Json], owed: list[str], where: str) -> None:
    leading = [block.get("tool_use_id", "") for block in blocks[: len(owed)]]
    if sorted(leading) != sorted(owed):
        raise Refused(f"{where}: `tool_use` ids were found without `tool_result` blocks immediately after")
    results = [block for block in blocks if block["type"] == "tool_result"]
    need(len(results) == len(owed), f"{where}: unexpected `tool_use_id` found in `tool_result` blocks")


def check_shape(body: Json) -> None:
    messages = body.get("messages")
    need(messages and body.get("model") and body.get("max_tokens"), "model, max_tokens and messages are required")
    if messages[0]["role"] != "user" or messages[-1]["role"] == "assistant":
        raise Refused("the conversation must start and end with a user message")
    tool_choice = body.get("tool_choice") or {}
    if tool_choice.get("type") in ("any", "tool"):
        raise Refused("tool_choice: forced tool use is not supported for this model")
    try:
        json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise Refused("The request body is not valid JSON: no low surrogate in string") from None
    seen: set[str] = set()
    owed: list[str] = []
    for index, message in enumerate(messages):
        where = f"messages.{index}"
        blocks = blocks_of(message["content"])
        check_blocks(blocks, where)
        check_results(blocks, owed, where)
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]
        need(seen.isdisjoint(owed), f"{where}: `tool_use` ids must be unique")
        seen.update(owed)


class Prefix(NamedTuple):
    """A request up to and including one block."""

    place: str
    block: Json
    digest: str
    tokens: int


def prefixes(body: Json) -> Iterator[Prefix]:
    """Yield one for each block. Thinking is no part of a later block's prefix."""
    digest = hashlib.sha256()
    total = 0
    parts = {"tools": body.get("tools"), "system": body.get("system")}
    for index, message in enumerate(body["messages"]):
        parts[f"messages.{index}"] = message["content"]
    for place, content in parts.items():
        for block in blocks_of(content):
            if block.get("type") != "thinking":
                digest.update(json.dumps(bare(block), sort_keys=True).encode())
                total += tokens(block)
            yield Prefix(place, block, digest.hexdigest(), total)

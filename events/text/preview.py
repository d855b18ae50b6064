"""What the model is told of `context`: its size and its first few hundred characters."""

import reprlib

from reprise.events.text import clean

MAX_CONTEXT_BYTES = 1 << 30
HEAD_CHARS = 500


def describe(value: object) -> str:
    if isinstance(value, str):
        return describe_text(value[:HEAD_CHARS], len(value), value.count("\n") + (value[-1:] not in "\n"))
    if isinstance(value, dict) and value and all(isinstance(item, str) for item in value.values()):
        keys = reprlib.Repr()
        keys.maxlist, keys.maxstring = 12, 60
        size = f"{len(value):,} str values, {sum(map(len, value.values())):,} characters in all"
        return f"`context` is a dict of {size}. Keys: {clean(keys.repr(list(value)))}"
    size = f" of {len(value):,} items" if isinstance(value, list | tuple | set | dict) else ""
    return f"`context` is a {type(value).__name__}{size}: {clean(reprlib.repr(value))[:HEAD_CHARS]}"


def describe_text(head: str, chars: int, lines: int) -> str:
    lead = "It starts" if chars > len(head) else "All of it"
    return f"`context` is a str of {chars:,} characters in {lines:,} lines. {lead}: {head!r}"

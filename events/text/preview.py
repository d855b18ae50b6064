"""What the model is told of `context`: its size and its first few hundred characters."""

import reprlib

from reprise.events.text import clean

MAX_CONTEXT_BYTES = 1 << 30
HEAD_CHARS = 500


def describe(value: object) -> str:
    if isinstance(value, str):
        lines = value.count("\n")
        if value and not value.endswith("\n"):
            lines += 1
        return describe_text(value[:HEAD_CHARS], len(value), lines)
    if isinstance(value, dict) and value and all(isinstance(item, str) for item in value.values()):
        return _describe_texts(value)
    size = ""
    if isinstance(value, list | tuple | set | dict):
        size = f" of {len(value):,} items"
    head = clean(reprlib.repr(value))[:HEAD_CHARS]
    return f"`context` is a {type(value).__name__}{size}: {head}"


def _describe_texts(texts: dict[object, str]) -> str:
    shortener = reprlib.Repr()
    shortener.maxlist = 12
    shortener.maxstring = 60
    keys = clean(shortener.repr(list(texts)))
    chars = sum(map(len, texts.values()))
    return f"`context` is a dict of {len(texts):,} str values, {chars:,} characters in all. Keys: {keys}"


def describe_text(head: str, chars: int, lines: int) -> str:
    """Describe a text that need not be in memory, from its start and its size."""
    lead = "All of it"
    if chars > len(head):
        lead = "It starts"
    return f"`context` is a str of {chars:,} characters in {lines:,} lines. {lead}: {head!r}"

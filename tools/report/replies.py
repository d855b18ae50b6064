"""What several reports read from a model's reply."""

from reprise.events.model import ModelReplied, Usage


def thinking_of(reply: ModelReplied) -> str:
    parts = [block.get("thinking", "") for block in reply.blocks]
    return "\n".join(parts).strip()


def prompt_tokens(usage: Usage) -> int:
    """The size of the request, whether it was cached or not."""
    return usage.input + usage.cache_write + usage.cache_read

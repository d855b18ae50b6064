"""The options of a request whose grant has none."""

import re
from typing import Any

from reprise.events.config import Endpoint, model_prefix
from reprise.events.model import CallPlanned
from reprise.projections.session import Session

# Claude 4.0 to 4.5 take a thinking budget and refuse adaptive thinking; later models do the reverse.
_TAKES_A_BUDGET = re.compile(r"claude-(opus|sonnet|haiku)-4(-[015])?(-\d{8})?")
THINKING_BUDGET = 4096
_OPENAI_REASONS = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_NEVER_REASONS = re.compile(r"(ft:)?(chat)?gpt-[34]")


def options(state: Session, plan: CallPlanned, max_tokens: int) -> dict[str, Any]:
    effort = state.config.effort if plan.model == state.config.model else ""
    if model_prefix(plan.model) not in ("", "script"):
        return _openai_options(state, plan, max_tokens, effort)
    chosen: dict[str, Any] = {"model": plan.model, "max_tokens": max_tokens, "stream": True}
    if not _TAKES_A_BUDGET.fullmatch(plan.model):
        chosen["thinking"] = {"type": "adaptive", "display": "summarized"}
    elif max_tokens > THINKING_BUDGET:
        chosen["thinking"] = {"type": "enabled", "budget_tokens": THINKING_BUDGET}
    if effort:
        chosen["output_config"] = {"effort": effort}
    if not plan.fresh:
        chosen["cache_control"] = {"type": "ephemeral"}
    return chosen


def _openai_options(state: Session, plan: CallPlanned, max_tokens: int, effort: str) -> dict[str, Any]:
    """`fields` go into the body. The rest says how the conversation is written there."""
    prefix, _, name = plan.model.partition(":")
    api = state.config.endpoints.get(prefix, Endpoint(api="responses")).api
    if window := state.conversation.windows.get(plan.model):  # such a server counts the reply's room as used
        used = len(plan.question) // 2 + (0 if plan.fresh else state.conversation.tokens(bytes_per_token=2))
        max_tokens = min(max_tokens, max(window * 19 // 20 - used, window // 8))
    fields: dict[str, Any] = {"model": name, "stream": True}
    if api == "chat":
        fields["max_completion_tokens" if _OPENAI_REASONS.match(name) else "max_tokens"] = max_tokens
        fields |= {"stream_options": {"include_usage": True}} | ({"reasoning_effort": effort} if effort else {})
    else:
        fields |= {"max_output_tokens": max_tokens, "store": False}
        fields |= {} if _NEVER_REASONS.match(name) else {"include": ["reasoning.encrypted_content"]}
        fields |= {"reasoning": {"effort": effort}} if effort else {}
    blind = plan.model in state.conversation.blind
    return {"model": plan.model, "max_tokens": max_tokens, "api": api, "blind": blind, "fields": fields}


def fits_window(model: str) -> bool:
    return model_prefix(model) not in ("", "script")

"""Model calls of every purpose: the request, its retries, and where the outcome goes."""

import re
from typing import Any

from msgspec.structs import replace

from reprise.actors.deciders import compaction
from reprise.actors.deciders.halting import answer, halt
from reprise.actors.deciders.schemas import Misfit, data_of
from reprise.events.base import Decision
from reprise.events.config import Endpoint, provider
from reprise.events.model import (
    CallDenied,
    CallDropped,
    CallGranted,
    CallPlanned,
    ModelFailed,
    ModelReplied,
    ModelRequested,
    RetryScheduled,
)
from reprise.events.record import Record
from reprise.events.session import Ending
from reprise.events.text import shorten
from reprise.events.text.units import format_duration
from reprise.projections.calls import Call
from reprise.projections.conversation import CUT_SHORT
from reprise.projections.session import Session

# Claude 4.0 to 4.5 take a thinking budget and refuse adaptive thinking; later models do the reverse.
_TAKES_A_BUDGET = re.compile(r"claude-(opus|sonnet|haiku)-4(-[015])?(-\d{8})?")
THINKING_BUDGET = 4096
_OPENAI_REASONS = re.compile(r"o\d|gpt-([5-9]|\d\d(?!-turbo))")
_NEVER_REASONS = re.compile(r"(ft:)?(chat)?gpt-[34]")
FIRST_ATTEMPTS, ATTEMPTS = 5, 12  # a service that has never answered is more likely misconfigured than down
DETACHED_PATIENCE_S = 7 * 86_400


def options(state: Session, plan: CallPlanned, max_tokens: int) -> dict[str, Any]:
    effort = state.config.effort if plan.model == state.config.model else ""
    if provider(plan.model) not in ("", "script"):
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


def on_call_granted(state: Session, event: CallGranted, record: Record) -> list[Decision]:
    if not (call := state.calls.open.get(event.call)):
        return [CallDropped(event.call)]
    plan, chosen = call.plan, options(state, call.plan, event.max_tokens)
    return [
        ModelRequested(event.call, plan.purpose, chosen, state.conversation.digest(chosen, plan.question, plan.fresh))
    ]


def on_call_denied(state: Session, event: CallDenied, record: Record) -> list[Decision]:
    return _fail(state, call.plan, "limit", event.reason) if (call := _wanted(state)) else []


def on_model_replied(state: Session, event: ModelReplied, record: Record) -> list[Decision]:
    if not (call := _wanted(state)) or event.purpose == "turn":
        return []
    if event.purpose == "compact":
        return compaction.after_reply(state, event)
    plan = call.plan
    try:
        if event.stop == "refusal" or event.stop in CUT_SHORT or not event.text:
            raise Misfit("was a refusal" if event.stop == "refusal" else "was cut off" if event.text else "was empty")
        value = event.text if plan.schema is None else data_of(event, plan.schema)
    except Misfit as misfit:
        if plan.repair or event.stop == "refusal":
            return _fail(state, plan, "failed", f"the reply {misfit}: {shorten(event.text, 2000)!r}")
        again = f"Your first reply {misfit}. Reply again, in the form asked for. It was:\n{shorten(event.text, 4000)}"
        return [replace(plan, question=f"{plan.question}\n\n{again}", repair=True)]
    return answer(plan, value)


def on_model_failed(state: Session, event: ModelFailed, record: Record) -> list[Decision]:
    if not (call := _wanted(state)):
        return []
    if event.kind == "overflow" and _only_the_reply_overflowed(state, call, event.window):
        return [RetryScheduled(event.call, call.plan.model, call.attempts + 1, state.now)]
    if event.kind == "overflow" and call.plan.purpose in ("turn", "compact"):
        return compaction.after_overflow(state, call.plan, event.message)
    if event.kind in ("overflow", "fatal", "cancelled"):
        return _fail(state, call.plan, "failed", event.message)
    attempt, config = call.attempts + 1, state.config
    jitter = 1 + (event.call * 7 + attempt * 3) % 10 / 40  # so that trees that failed together do not retry together
    backoff_s = min(0.25 * 2 ** min(attempt, 20), 300 if config.detached else 30) * jitter
    if event.kind == "lost":
        return [RetryScheduled(event.call, call.plan.model, call.attempts, state.now)]
    wait_s = event.retry_after_s or backoff_s
    if state.now + wait_s - (call.failing_since if call.attempts else state.now) > (
        DETACHED_PATIENCE_S if config.detached else config.max_wait_s
    ):
        reason = (
            f"{event.message}; the next try would be in {format_duration(wait_s)}, which is longer than this run waits"
        )
        return _fail(state, call.plan, "failed", reason + ("" if config.detached else " (--detach waits it out)"))
    patient = (event.kind == "rate_limit" or (config.detached and state.calls.answered)) and wait_s >= 1
    if attempt >= (ATTEMPTS if state.calls.answered else FIRST_ATTEMPTS) and not patient:
        return _fail(state, call.plan, "failed", f"{event.message} (gave up after {attempt} attempts)")
    return [RetryScheduled(event.call, call.plan.model, attempt, state.now + wait_s)]


def _only_the_reply_overflowed(state: Session, call: Call, window: int) -> bool:
    """The window has just become known, and the next request will ask for a reply that fits in it."""
    fits = call.reserved.input < window < call.reserved.input + call.reserved.output
    return fits and call.attempts < 2 and provider(call.plan.model) not in ("", "script")


def _wanted(state: Session) -> Call | None:
    """The call that has just ended, unless nobody waits for it."""
    call = state.calls.ended
    return call if call and not call.dropped else None


def _fail(state: Session, plan: CallPlanned, status: Ending, reason: str) -> list[Decision]:
    if told := answer(plan, error=reason):
        return told
    return compaction.fail(state, status, reason) if plan.purpose == "compact" else halt(state, status, reason)

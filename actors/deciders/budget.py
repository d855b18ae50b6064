"""Whether a model call may start, and with how many output tokens, so that a tree cannot pass its limits."""

from collections.abc import Iterator
from typing import NamedTuple

from reprise.events.messages.ledger import Reserve
from reprise.events.model import CallDenied, CallGranted, Usage
from reprise.projections.ledger import Ledger, Spend
from reprise.projections.session import Session

MAX_CALLS = 64  # on the wire at once, for each tree
UNPRICED = 4e-6  # dollars a token, so that the default budget is 5M tokens of a model without a price
MIN_OUTPUT = 256
FAIR_OUTPUT = 8192  # a call waits for this much rather than start with less, unless nothing else is under way
REVIEW_SHARE = 0.1  # held back while a change to H waits for its review
PEERS = 32  # a sub-agent's call leaves room for this many like it


class Price(NamedTuple):
    """Dollars for each token, in the worst case: all input is written to the cache."""

    input: float
    output: float


class _Meter(NamedTuple):
    left: float
    held: float
    price: Price
    reason: str


def reservation(state: Session, call: int) -> Reserve:
    plan = state.calls.open[call].plan
    tokens = len(plan.question.encode()) // 2 + 20 + (0 if plan.fresh else state.conversation.tokens(bytes_per_token=2))
    generous = plan.purpose != "llm" and (not state.setup.parent or "cut" in state.turn.nudges)
    return Reserve(state.id, call, plan.model, plan.purpose, tokens, state.config.max_output_tokens, generous)


def grant(ledger: Ledger, request: Reserve, price: Price | None, now: float) -> CallGranted | CallDenied | None:
    """None means not yet: ask again when a call has ended, or when the pause is over."""
    if len(ledger.holds) >= MAX_CALLS or ledger.paused.get(request.model, 0) > now:
        return None
    output = request.max_tokens
    for meter in _meters(ledger, request, price):
        free = meter.left - meter.held - request.input_tokens * meter.price.input
        room = int(free / meter.price.output) if meter.price.output else output if free > 0 else 0
        if room < min(FAIR_OUTPUT, request.max_tokens) and meter.held:
            return None
        if room < min(MIN_OUTPUT, request.max_tokens):
            return CallDenied(request.call, meter.reason)
        share = room // (2 if request.generous else PEERS) if meter.price.output else room
        output = min(output, room, max(share, FAIR_OUTPUT))
    cost = price and request.input_tokens * price.input + output * price.output
    return CallGranted(request.call, output, Usage(input=request.input_tokens, output=output, cost=cost))


def _meters(ledger: Ledger, request: Reserve, price: Price | None) -> Iterator[_Meter]:
    for session in ledger.chain(request.session):
        account = ledger.accounts[session]
        limits, spent, held = account.limits, account.spent, Spend()
        if account.parent and limits.cost is None:
            continue
        for hold in ledger.holds.values():
            if not account.parent or session in ledger.chain(hold.session):
                held.add(hold.usage, hold.step)
        usable = 1 - REVIEW_SHARE * bool(ledger.unreviewed and request.purpose != "review")
        cost = limits.daily_cost if ledger.daily and limits.daily_cost else limits.cost
        notional = UNPRICED * (limits.tokens is None)  # a limit on tokens takes its place
        rate = Price(notional, notional) if price is None else price
        if cost is not None and any(rate):
            used, reserved = (spend.cost + spend.unpriced_tokens * notional for spend in (spent, held))
            flag = f"max_cost of {account.name}" if account.parent else "--max-cost"
            reason = f"the budget of ${cost:g} has too little left for another call: ${used:.2f} is spent"
            if price is None:
                reason += f", at the ${UNPRICED * 1e6:g} a million tokens assumed for a model without a price"
            yield _Meter(cost * usable - used, reserved, rate, f"{reason} ({flag})")
        if limits.tokens is not None:
            reason = f"the limit of {limits.tokens:,} tokens has too little left for another call (--max-tokens)"
            yield _Meter(limits.tokens * usable - spent.tokens, held.tokens, Price(1, 1), reason)
        if limits.steps is not None and request.purpose == "turn":
            reason = f"the limit of {limits.steps:,} steps was reached (--max-steps)"
            yield _Meter(limits.steps - spent.steps, held.steps, Price(0, 0), reason)

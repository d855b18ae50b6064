"""Upgrades of the events of a session and its turns.

Format 1 told the limit, the cause and the reason for a skipped cell only in a sentence. The patterns here are those
sentences as releases 0.1.0 and 0.2.0 wrote them, so they never change.
"""

import re
from typing import Literal, TypeVar

from msgspec.structs import replace

from reprise.events.kernel import CellSkipped, SkipCause
from reprise.events.session import Cause, Limit, TurnEnded, TurnHalted

Name = TypeVar("Name", bound=str)
TurnEvent = TypeVar("TurnEvent", TurnHalted, TurnEnded)

# Format 1 gave the daily allowance the same sentence as `--max-cost`.
_LIMITS: dict[Limit, str] = {
    "cost": r"the budget of .*\(--max-cost\)",
    "child_cost": r"the budget of .*\(max_cost of ",
    "tokens": r"the limit of .*\(--max-tokens\)",
    "steps": r"the limit of .*\(--max-steps\)",
    "time": r"the time limit of ",
    "hops": r"agents have answered each other",
    "progress": r"no progress: ",
    "gate": r"the gate `",
}
_CAUSES: dict[Cause, str] = {
    "refusal": r"the model refused to go on",
    "cut_off": r"the model's replies keep exceeding",
    "empty": r"the model keeps replying with nothing",
    "schema": r"the answer (is not JSON|does not fit|cannot be checked|has the pattern|uses patternProperties)",
    "compaction": r"the model gave no summary|.*, even after \d+ attempts to compact\Z",
    "crashes": r"set aside after \d+ crashes",
    "model_service": r".*(the model service answered|\(gave up after \d+ attempts\)|longer than this run waits)",
    "model_setup": r"",  # every other failure was that of a call which no retry could mend
}
_SKIPS: dict[SkipCause, str] = {
    "unknown_tool": r"There is no tool ",
    "no_code": r"Nothing ran: ",
    "after_unknown": r"Not run: the outcome of the cell before",
    "branched": r"Not run: the user went back",
    "halted": r"",
}


def on_turn_halted(event: TurnHalted) -> TurnHalted:
    return _with_limit_or_cause(event, event.reason)


def on_turn_ended(event: TurnEnded) -> TurnEnded:
    return _with_limit_or_cause(event, event.text)


def on_cell_skipped(event: CellSkipped) -> CellSkipped:
    if event.cause:
        return event
    return replace(event, cause=_first_match(_SKIPS, event.reason))


def _with_limit_or_cause(event: TurnEvent, sentence: str) -> TurnEvent:
    if event.status == "limit" and not event.limit:
        return replace(event, limit=_first_match(_LIMITS, sentence))
    if event.status == "failed" and not event.cause:
        return replace(event, cause=_first_match(_CAUSES, sentence))
    return event


def _first_match(patterns: dict[Name, str], sentence: str) -> Name | Literal[""]:
    for name, pattern in patterns.items():
        if re.match(pattern, sentence, re.DOTALL):
            return name
    return ""

"""Upgrades of the events of the harness stream."""

import re

from msgspec.structs import replace

from reprise.events.harness import HarnessJudged, VerdictCause

# These are the words of format 1. They must not follow today's wording.
_WITHDRAWALS: dict[str, VerdictCause] = {
    "taken back by a rewind": "rewind",
    "the file was written again": "rewritten",
}
# 0.1.0 wrote "it builds on", and dropped the reviewer's reason.
_WAITING = r"(?s)it (?:has passed, but )?builds on change ([0-9]{1,19}), which is not accepted yet(?:\. ?(.*))?"


def on_harness_judged(event: HarnessJudged) -> HarnessJudged:
    """Users and reviewers give reasons only to accept or reject, so the reasons that are read here are Reprise's."""
    if event.cause or event.waits_for:
        return event
    if event.status == "withdrawn":
        return replace(event, cause=_WITHDRAWALS.get(event.reason, ""))
    if event.status != "proposed":
        return event
    if waiting := re.fullmatch(_WAITING, event.reason):
        return replace(event, waits_for=int(waiting[1]), passed_because=waiting[2] or "")
    return replace(event, cause="undecided")

"""What a verdict or a rewind comes to. No sentence that anybody writes may change that."""

import pytest
from msgspec.structs import replace

from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.deciders.refiner.harness_verdicts import released, undecided
from reprise.actors.deciders.refiner.rewind_harness import take_back
from reprise.events.harness import HarnessJudged
from reprise.events.upgrades.harness import on_harness_judged
from support.learning import PROJECT, memory

REWOUND = "taken back by a rewind"
REWRITTEN = "the file was written again"
WAITING = "it has passed, but builds on change 1, which is not accepted yet."


def rewind(stream, at):
    for amendment in take_back(stream.harness, PROJECT, "tree", at):
        stream.add(amendment)


def test_the_second_change_of_an_entry_is_a_conflict(stream):
    first = stream.propose(memory("m", "first"))
    second = stream.propose(memory("m", "second"), tree="other")
    assert stream.judge(first).status == "accepted"
    verdict = stream.judge(second)
    assert verdict.status == "rejected"
    assert "conflict" in verdict.reason
    with pytest.raises(Refused, match="is rejected, not proposed"):
        stream.judge(second)


def test_an_entry_that_was_changed_and_changed_back_is_no_conflict(stream):
    old = stream.user(memory("m", "old"))
    change = stream.propose(memory("m", "new", base=old))
    other = stream.user(memory("m", "other", base=old))
    stream.user(memory("m", "old", base=other))
    assert stream.judge(change).status == "accepted"


@pytest.mark.parametrize("reason", ["fine", "not yet. But fine", WAITING])
def test_a_change_that_has_passed_waits_for_the_one_beneath_and_keeps_its_reason(stream, reason):
    base = stream.propose(memory("m", "base"))
    change = stream.propose(memory("m", "better", base=base))
    stream.judge(change, reason=reason)
    assert stream.harness.changes[change].reason == f"{WAITING} {reason}"
    assert stream.contents() == {}
    stream.judge(base, by="user")
    assert released(stream.harness, stream.harness.changes[base]) == [
        HarnessJudged(change, "accepted", reason, "reviewer")
    ]


def test_a_failed_review_that_says_it_has_passed_releases_nothing(stream):
    base = stream.propose(memory("m", "base"))
    change = stream.propose(memory("m", "better", base=base))
    stream.add(on_harness_judged(undecided(change, WAITING)))
    stream.judge(base)
    assert released(stream.harness, stream.harness.changes[base]) == []


def test_undoing_a_rewind_proposes_again_what_it_withdrew(stream):
    change = stream.propose(memory("m", "learned"))
    rewind(stream, change - 1)
    assert stream.contents("tree") == {}
    rewind(stream, change)
    assert stream.contents("tree") == {"m": "learned"}


@pytest.mark.parametrize("by", ["user", "reviewer"])
def test_a_rejection_in_the_words_of_a_rewind_stays_a_rejection(stream, by):
    change = stream.propose(memory("m", "unwanted"))
    stream.add(on_harness_judged(HarnessJudged(change, "rejected", REWOUND, by)))
    assert take_back(stream.harness, PROJECT, "tree", change) == []


def test_a_rewind_into_an_accepted_change_leaves_its_earlier_edits_proposed(stream):
    change = stream.propose(memory("m", "early"), memory("kept", "x"))
    stream.propose(memory("m", "late", base=change), joins=change)
    stream.judge(change)
    rewind(stream, change)
    assert stream.contents() == {"kept": "x"}
    assert stream.contents("tree") == {"kept": "x", "m": "early"}


def test_a_rewind_is_refused_if_someone_else_has_built_on_its_change(stream):
    change = stream.propose(memory("m", "learned"))
    stream.judge(change)
    later = stream.user(memory("m", "the user's", base=change))
    with pytest.raises(Refused, match=f"someone else at event {later}"):
        rewind(stream, 0)


@pytest.mark.parametrize(
    ("status", "reason", "filled"),
    [
        ("proposed", "it builds on change 502, which is not accepted yet", {"waits_for": 502}),
        ("proposed", WAITING, {"waits_for": 1}),
        ("proposed", f"{WAITING} Not yet. Or\nso", {"waits_for": 1, "passed_because": "Not yet. Or\nso"}),
        ("proposed", f"the answer was not JSON: {WAITING}", {"cause": "undecided"}),
        ("withdrawn", REWOUND, {"cause": "rewind"}),
        ("withdrawn", REWRITTEN, {"cause": "rewritten"}),
        ("rejected", REWOUND, {}),
        ("rejected", REWRITTEN, {}),
        ("accepted", WAITING, {}),
    ],
)
def test_a_verdict_of_format_1_gets_its_fields(status, reason, filled):
    stored = HarnessJudged(9, status, reason, "reviewer")
    assert on_harness_judged(stored) == replace(stored, **filled)

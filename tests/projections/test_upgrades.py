import pytest

from reprise.events.kernel import CellSkipped
from reprise.events.session import TurnEnded, TurnHalted
from reprise.events.upgrades import UPGRADES

BUDGET = "the budget of $1 has too little left for another call: $0.90 is spent"


@pytest.mark.parametrize("kind", [TurnHalted, TurnEnded])
@pytest.mark.parametrize(
    ("status", "sentence", "limit", "cause"),
    [
        ("limit", f"{BUDGET} (--max-cost)", "cost", ""),
        ("limit", f"{BUDGET} (max_cost of w)", "child_cost", ""),
        ("limit", "the limit of 9 tokens has too little left for another call (--max-tokens)", "tokens", ""),
        ("limit", "the limit of 3 steps was reached (--max-steps)", "steps", ""),
        ("limit", "the time limit of 1m was reached (--max-time)", "time", ""),
        ("limit", "the gate `x (--max-cost)` still fails, and the agent has stopped changing", "gate", ""),
        ("failed", "the model service answered 500: oops (gave up after 5 attempts)", "", "model_service"),
        ("failed", "the connection to h failed: reset (gave up after 5 attempts)", "", "model_service"),
        ("failed", "the model service answered 400: long, even after 4 attempts to compact", "", "compaction"),
        ("failed", "the API key was refused (401: no): fix ANTHROPIC_API_KEY", "", "model_setup"),
        ("failed", "the answer is not JSON (x)", "", "schema"),
        ("stopped", "the time limit of the user's patience", "", ""),
    ],
)
def test_format_1_gets_the_limit_and_the_cause_from_its_sentence(kind, status, sentence, limit, cause):
    assert UPGRADES[kind](kind(status, sentence)) == kind(status, sentence, limit=limit, cause=cause)


def test_a_field_that_is_there_wins_over_the_sentence():
    for event in (
        TurnEnded("limit", "the time limit of", limit="cost"),
        TurnHalted("failed", "anything", cause="empty"),
        CellSkipped("a", "anything", "no_code"),
    ):
        assert UPGRADES[type(event)](event) == event


def test_format_1_gets_the_cause_of_a_skipped_cell():
    assert UPGRADES[CellSkipped](CellSkipped("a", "There is no tool 'bash'.")).cause == "unknown_tool"

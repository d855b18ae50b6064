"""The checks of a proposal, called with plain values."""

import pytest

from reprise.actors.deciders.refiner import harness_checks
from reprise.actors.deciders.refiner.harness_checks import Refused, stricter
from reprise.actors.refiner import forbid
from reprise.events.config import Refining
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit
from reprise.events.record import Record
from reprise.projections.harness import Viewpoint
from support.learning import PROJECT, memory

CELL = 100


def check(stream, *edits):
    harness_checks.check_proposal(stream.harness, Viewpoint(PROJECT, "tree"), edits, lambda id: id == CELL)


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (memory("../up", "x"), "name must be letters"),
        (memory("m" * 65, "x"), "at most 64"),
        (Edit("skill", "with-dash", "x = 1"), "a Python name"),
        (memory("m", " \n"), "empty"),
        (memory("m", "x" * 16_001), "limit is 16,000"),
        (memory("m", "x", description="d" * 1025), "1,024 for the description"),
        (Edit("skill", "s", "def f(:"), "syntax"),
        (Edit("agent", "a", "---\ncolour: red\n---\nBe brief."), "header may set"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_shape_is_refused(edit, why):
    with pytest.raises(Refused, match=why):
        harness_checks.check_shapes([memory("fine", "x"), edit])


@pytest.mark.parametrize(
    ("edits", "why"),
    [
        ([memory("pinned", "y", base=1, evidence=(CELL,))], "is pinned"),
        ([memory("users", None, base=1, evidence=(CELL,))], "in user scope"),
        ([memory("plain", "y", evidence=(CELL,))], "conflict.*changed by event 1"),
        ([memory("gone", "y", base=1, evidence=(CELL,))], "conflict.*was deleted"),
        ([memory("new", "y")], "not none"),
        ([memory("new", "y", evidence=(CELL, 7))], r"not \[7\]"),
        ([memory("new", "y", evidence=(CELL,))] * 2, "twice"),
    ],
)
def test_a_proposal_that_h_does_not_allow_is_refused(stream, edits, why):
    stream.user(memory("pinned", "x", pinned=True), memory("users", "x", scope="user"), memory("plain", "x"))
    check(stream, memory("plain", "y", base=1, evidence=(CELL,)))
    with pytest.raises(Refused, match=why):
        check(stream, *edits)


def test_prompts_that_are_past_their_limit_may_shrink_but_not_grow(stream):
    stream.user(*(Edit("prompt", name, "x" * 7000) for name in "abcd"))
    check(stream, Edit("prompt", "a", "x" * 6999, base=1, evidence=(CELL,)))
    with pytest.raises(Refused, match="24,000"):
        check(stream, Edit("prompt", "a", "x" * 7001, base=1, evidence=(CELL,)))


def test_edits_join_a_change_until_it_is_large_or_has_passed(stream):
    base = stream.propose(memory("m", "base"))
    large = stream.propose(memory("large", "x" * harness_checks.MAX_CHANGE_CHARS))
    passed = stream.propose(memory("m", "better", base=base))
    assert stream.judge(passed).waits_for == base
    assert [harness_checks.joinable(stream.harness, id) for id in (base, large, passed)] == [base, 0, 0]


def test_what_was_not_accepted_is_withheld_from_other_trees_only(stream):
    stream.propose(memory("m", "ok\na line that gives it away", evidence=(CELL,)))
    stream.judge(stream.propose(memory("n", "an accepted line of some length")))
    assert harness_checks.unaccepted(stream.harness, Viewpoint(PROJECT, "tree")) == []
    edits = harness_checks.unaccepted(stream.harness, Viewpoint(PROJECT, "other"))
    hidden = harness_checks.withheld(edits)["tree"]
    assert hidden.covers(Record(5, "tree", 0.0, CELL, None), "the cell's result")
    assert hidden.covers(Record(5, "tree", 0.0, None, None), "so: a line that gives it away")
    assert not hidden.covers(Record(5, "tree", 0.0, None, None), "ok, an accepted line of some length")


@pytest.mark.parametrize(
    ("session", "project", "rules"),
    [
        ({}, {"approve": "user"}, {"approve": "user"}),
        ({"approve": "user"}, {}, {"approve": "user"}),
        ({"forbid": ("a", "b")}, {"forbid": ("b", "c")}, {"forbid": ("a", "b", "c")}),
        ({}, {"check": "theirs"}, {"check": "theirs"}),
        ({"check": "own"}, {"check": "theirs"}, {"check": "own"}),
        ({"given": ("approve", "check")}, {"approve": "user", "check": "theirs"}, {"given": ("approve", "check")}),
        ({"given": ("forbid",)}, {"forbid": ("a",)}, {"given": ("forbid",), "forbid": ("a",)}),
    ],
)
def test_the_stricter_rules_count(session, project, rules):
    assert stricter(Refining(**session), Refining(**project)) == Refining(**rules)


@pytest.mark.parametrize(
    ("pattern", "forbidden", "allowed"),
    [
        ("(?i)admin console", "the ADMIN Console", "the admin's console"),
        ("(?i)пароль", "ПАРОЛЬ", "password"),
        (r"\bclé\b", "la clé ici", "les clés"),
        (r"key\s\d+", "key\u00a0٤٢", "key x"),
        (r"(?<!never )use rcon", "do use rcon", "never use rcon"),
        (r"(\w+) \1", "give give", "give all"),
    ],
)
def test_forbid_has_pythons_patterns(pattern, forbidden, allowed):
    with pytest.raises(Refused, match=r"memory 'second' matches .* forbidden"):
        forbid.check_forbidden([memory("first", allowed), memory("second", forbidden)], ["unrelated", pattern])


def test_forbid_covers_names_and_descriptions_but_no_deletion():
    for edit in (memory("rcon", "x"), memory("m", "x", description="by rcon")):
        with pytest.raises(Refused):
            forbid.check_forbidden([edit], ["rcon"])
    forbid.check_forbidden([memory("rcon", None), memory("m", "x")], ["rcon", "r+con"])


@pytest.mark.parametrize(("pattern", "why"), [(r"(\w+\s?)+password", "takes over"), ("(unclosed", "missing")])
def test_a_pattern_that_cannot_be_applied_lets_nothing_pass(pattern, why, monkeypatch):
    monkeypatch.setattr(forbid, "CPU_LIMIT_S", 0.1)
    edit = memory("m", "Remember that the deployment needs the staging credentials")
    with pytest.raises(RepriseError, match=why) as raised:
        forbid.check_forbidden([edit], ["harmless+", pattern])
    assert repr(pattern) in str(raised.value)

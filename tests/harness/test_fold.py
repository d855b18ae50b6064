"""The fold of H, and what is made of it for a model."""

import re

import pytest

from reprise.actors.deciders.refiner.harness_commands import inverse
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit, HarnessForked, HarnessRolledBack
from reprise.projections import briefing
from reprise.projections.harness import Entry, Viewpoint
from reprise.projections.ranking import rank
from support.learning import PROJECT, memory


def test_only_its_own_tree_sees_a_change_until_it_is_accepted(stream):
    change = stream.propose(memory("m", "new"))
    assert stream.contents("tree") == {"m": "new"}
    assert stream.contents("other") == {}
    stream.judge(change)
    assert stream.contents("other") == {"m": "new"}
    assert stream.contents("other", at=change) == {}


def test_a_rejected_change_leaves_its_own_tree_too(stream):
    old = stream.user(memory("m", "old"))
    change = stream.propose(memory("m", None, base=old))
    assert stream.contents("tree") == {}
    stream.judge(change, "rejected")
    assert stream.contents("tree") == {"m": "old"}
    assert stream.contents("tree", at=change) == {}


@pytest.mark.parametrize(("pinned", "seen"), [(False, "the project's"), (True, "the user's")])
def test_a_projects_entry_hides_the_users_unless_that_is_pinned(stream, pinned, seen):
    stream.user(memory("m", "the user's", scope="user", pinned=pinned), project="another")
    stream.user(memory("m", "the project's"))
    assert stream.contents() == {"m": seen}
    assert stream.harness.get(Viewpoint(PROJECT), ("memory", "m")).content == seen


def test_a_pin_wins_over_a_proposal_from_before_it(stream):
    stream.propose(memory("m", "the agent's"))
    stream.user(memory("m", "the user's", pinned=True))
    assert stream.contents("tree") == {"m": "the user's"}
    assert stream.harness.get(Viewpoint(PROJECT, "tree"), ("memory", "m")).content == "the user's"


def test_a_fork_keeps_its_base_and_its_accepted_changes_until_the_user_overrules_them(stream):
    stream.add(HarnessForked("fork", (memory("start", "inherited"),)))
    stream.user(memory("later", "not for the fork"))
    change = stream.propose(memory("m", "learned"), tree="fork")
    stream.judge(change)
    assert stream.contents("fork") == {"start": "inherited", "m": "learned"}
    stream.user(memory("m", None, base=change))
    assert stream.contents("fork") == {"start": "inherited"}


def test_several_edits_of_an_entry_are_one_step(stream):
    old = stream.user(memory("m", "zero"))
    change = stream.propose(memory("m", "one", base=old, evidence=(7,)))
    stream.propose(memory("m", "two", base=change, evidence=(7, 8)), joins=change)
    (step,) = stream.harness.steps(stream.harness.changes[change])
    assert (step.before.content, step.after.content, step.evidence) == ("zero", "two", (7, 8))


def test_a_rollback_spares_pinned_and_user_entries_and_withdraws_proposals(stream):
    stream.user(memory("plain", "x"))
    stream.user(memory("pinned", "x", pinned=True))
    moved = stream.user(memory("moved", "x"))
    stream.user(memory("moved", None, base=moved), memory("moved", "x", scope="user"))
    pending = stream.propose(memory("pending", "x"))
    rollback = stream.add(HarnessRolledBack(PROJECT, 0))
    assert set(stream.contents("tree")) == {"pinned", "moved"}
    assert stream.harness.changes[pending].status == "withdrawn"
    stream.add(HarnessRolledBack(PROJECT, rollback - 1))
    assert set(stream.contents("tree")) == {"plain", "pinned", "moved"}


def test_a_revert_is_refused_while_a_later_change_builds_on_it(stream):
    harness = stream.harness
    first = stream.user(memory("a", "one"))
    stream.user(memory("b", "other"))
    third = stream.user(memory("a", "two", base=first))
    with pytest.raises(RepriseError, match=f"changed again by change {third}"):
        inverse(harness, harness.changes[first])
    stream.user(*inverse(harness, harness.changes[third]))
    stream.user(*inverse(harness, harness.changes[first]))
    assert stream.contents() == {"b": "other"}


def test_ranking_finds_words_in_a_script_without_spaces():
    entries = [Entry("memory", "tests", "测试命令是 make 检查"), Entry("memory", "other", "别的")]
    assert [entry.name for score, entry in rank(entries, "测试") if score] == ["tests"]


def test_a_briefing_shows_every_prompt_and_pin_and_the_memories_that_fit(stream):
    many = [memory(f"m{number}", "filler " * 100) for number in range(100)]
    stream.user(*many, memory("z", "Zebras!"), memory("p", "a pin", pinned=True), Edit("prompt", "rule", "Be fair."))
    text = briefing.briefing(stream.harness.view(Viewpoint(PROJECT)), "zebra")
    assert "- rule: Be fair.\nMemories:\n- p (pinned by the user): a pin\n- z: Zebras!\n" in text
    assert re.search(r"\(89 more", text)


def test_news_leaves_out_what_the_session_created_itself(stream):
    start = stream.user(memory("gone", "x"))
    stream.user(memory("gone", None, base=start), memory("theirs", "y"))
    own = stream.propose(memory("own", "z"))
    who = Viewpoint(PROJECT, "tree")
    news = briefing.news(stream.harness.view(who, start), stream.harness.view(who), {own})
    assert news.splitlines()[1:] == ["- memory gone is gone: do not use it or follow it", "- memory theirs: y"]

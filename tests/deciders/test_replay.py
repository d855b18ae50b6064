import contextlib

import pytest
from msgspec.structs import replace

from reprise.actors.deciders.session import upgrade
from reprise.actors.travel.replay import SessionReplayer, replay_tree
from reprise.events.base import digest_of
from reprise.events.host_calls import Llm, Spawn
from reprise.events.kernel import CellFinished, CellStarted, HostAnswered, HostCalled, UserCellRequested
from reprise.events.learning import BriefingReceived
from reprise.events.model import CallPlanned, ModelReplied
from reprise.events.schemas import SchemaVerdict
from reprise.events.session import (
    ChildAnswered,
    MessageReceived,
    MessageSent,
    RulesChanged,
    SessionCreated,
    TextAppended,
    TurnEnded,
)
from reprise.events.storage.writer import Writer
from reprise.events.version import RULES
from reprise.testing import World
from reprise.tools.client import steering
from support.deciding import Story
from support.rewording import MARK, other_wording
from support.story import tell_story


def one_turn(story):
    story.prompt("add")
    story.start_cell("1 + 1")
    story.call(Llm("hi"))
    story.call(Spawn("x", cwd="/"))
    story.call(Spawn("work", "w"))
    story.play(ChildAnswered("w", "done", "found it", 10**6))
    story.end_cell("2")
    story.reply("two")
    return story


def altered(records, kind, **fields):
    """The records, with these fields in the first event of that kind."""
    index = next(index for index, record in enumerate(records) if isinstance(record.event, kind))
    changed = replace(records[index], event=replace(records[index].event, **fields))
    return [*records[:index], changed, *records[index + 1 :]]


def divergence(records):
    return SessionReplayer(None, records).run()


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (MessageReceived, {"text": "subtract"}),
        (BriefingReceived, {"text": "cheat"}),
        (TextAppended, {"text": "subtract"}),
        (CellStarted, {"code": "1 - 1"}),
        (CellFinished, {"output": "3"}),
        (HostCalled, {"call": Llm("bye")}),
        (HostAnswered, {"error": ""}),
        (HostAnswered, {"fault": "depth_limit"}),
        (MessageSent, {"to": "somebody"}),
        (ChildAnswered, {"text": "lost it"}),
        (TurnEnded, {"text": "three"}),
    ],
    ids=lambda value: getattr(value, "__name__", None),
)
def test_tampering_diverges(given, kind, fields):
    assert divergence(altered(one_turn(given()).records, kind, **fields))


def test_a_missing_or_an_added_decision_diverges(given):
    records = one_turn(given()).records
    assert "(no decision)" in divergence(records[:-1]).diff
    assert "(no decision)" in divergence([*records, replace(records[-1], id=10**6)]).diff


def test_a_stretch_under_older_rules_is_not_decided_again():
    story = one_turn(Story(rules=RULES - 1))
    stretch = len(story.records)
    assert upgrade(story.state) == [RulesChanged(RULES)]
    story.when(*upgrade(story.state))
    assert upgrade(story.state) == []
    story.prompt("more")
    story.start_cell("2 + 2")

    decided_otherwise = altered(story.records, HostAnswered, fault="depth_limit")
    replayer = SessionReplayer(None, decided_otherwise)
    assert replayer.run() is None and replayer.folded_only == stretch
    assert "digest" in divergence(altered(story.records, CellFinished, output="3")).diff
    later = altered(story.records[stretch:], CallPlanned, model="other")
    assert divergence(story.records[:stretch] + later)


@pytest.mark.parametrize("rules", [1, 0, -1])
def test_a_new_log_cannot_claim_rules_that_its_version_never_had(given, rules):
    records = altered(one_turn(given()).records, SessionCreated, rules=rules)
    assert f"began no session under rules {rules}" in divergence(records).diff


def test_the_rules_never_go_back():
    story = Story(rules=RULES + 1)
    assert upgrade(story.state) == []
    story.when(RulesChanged(RULES))
    assert "the rules go back" in divergence(story.records).diff


@pytest.mark.parametrize("rules", [RULES, RULES + 1])
def test_the_result_says_when_a_newer_reprise_recorded_it(tmp_path, rules):
    writer = Writer(tmp_path / "log.db")
    with contextlib.closing(writer.log) as log:
        writer.append(Story(rules=rules).records)
        result = replay_tree(log, "s")
    assert result.ok
    assert result.newer == ("a newer Reprise" in result.recorded_by) == (rules > RULES)


def structured_turn(rules):
    schema = {"type": "array"}
    story = Story(rules=rules, schema=schema)
    story.prompt()
    story.reply("```json\n[1]\n```", verdict=SchemaVerdict(digest_of(schema)))
    assert story.state.turn.ended.data == [1]
    return story


@pytest.mark.parametrize("rules", [RULES - 1, RULES + 1])
def test_cells_and_answers_are_checked_under_any_rules(rules):
    records = one_turn(Story(rules=rules)).records
    assert divergence(records) is None
    assert divergence(altered(records, CellStarted, code="0"))
    assert divergence(altered(records, CellStarted, tool_use=""))
    assert divergence(altered(records, TurnEnded, text="three"))
    assert divergence(altered(records, TurnEnded, data=3))

    story = structured_turn(rules)
    story.play(UserCellRequested("mine"))
    assert divergence(story.records) is None
    assert divergence(altered(story.records, CellStarted, code="0"))
    assert divergence(altered(story.records, TurnEnded, data=[True]))


def test_a_structured_answer_cannot_be_forged_beside_its_text():
    records = structured_turn(RULES).records
    assert "data" not in SchemaVerdict.__struct_fields__  # which could be altered together with the ending
    assert divergence(altered(records, TurnEnded, data=[2]))
    assert divergence(altered(records, ModelReplied, blocks=[{"type": "text", "text": "no JSON"}]))


@pytest.mark.slow
def test_a_home_outlives_a_change_of_all_wording():
    """Its log passes every invariant, among them that each later request extends the earlier ones."""
    with World() as world:
        root = tell_story(world)
        with other_wording():
            world.restart()
            steering.send(world, root, "after the upgrade", goal=True)
            world.settle(100)
            assert MARK in world.log.last(root, TextAppended).event.text
            assert world.violations() == {}
        assert world.violations() == {}
        assert replay_tree(world.log, root).folded_only == 0

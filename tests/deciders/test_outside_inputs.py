"""What the session's actor finds out for the deciders: the verdicts on schemas and replies, and the calendar."""

import json

import pytest
import trio
import trio.testing

from reprise.actors.schedules import read_schedule
from reprise.actors.schemas import checking, validation
from reprise.events.autonomy import ScheduleRead, Timer, TimerFired
from reprise.events.kernel import CellFinished, HostCalled
from reprise.events.model import ModelReplied
from reprise.events.session import TurnEnded
from reprise.testing import World, does, say
from reprise.tools.client import steering

UNIQUE = {"type": "array", "uniqueItems": True}
INTEGER = {"type": "integer"}
DAY_S = 86_400
MIDNIGHT = 1_799_971_200.0  # in UTC, on a Friday

# Each level tries the next one twice, so a reply that does not fit takes 2 ** 60 steps.
LEVELS = {f"n{level}": {"anyOf": [{"$ref": f"#/$defs/n{level + 1}"}] * 2} for level in range(60)}
ENDLESS = {"$ref": "#/$defs/n0", "$defs": {**LEVELS, "n60": INTEGER}}


class Threads:
    blocking = staticmethod(trio.to_thread.run_sync)


@pytest.mark.parametrize(
    ("text", "schema", "data"),
    [
        ("Here:\n```json\n7\n```", INTEGER, 7),
        ("[1, true, [1], [true], {}, []]", UNIQUE, [1, True, [1], [True], {}, []]),
        ("[1, 1]", {"uniqueItems": False}, [1, 1]),
    ],
)
def test_replies_that_fit(text, schema, data):
    assert validation.parse(text, schema) == data


@pytest.mark.parametrize(
    ("text", "schema", "misfit"),
    [
        ("prose", INTEGER, "is not JSON"),
        ("{}", {"required": ["n"]}, "'n' is a required property"),
        ("[1, 1.0]", UNIQUE, "non-unique"),
        ('[{"a": 1, "b": [2]}, {"b": [2], "a": 1}]', UNIQUE, "non-unique"),
        ('"abc"', {"pattern": "^b"}, "does not match"),
        ("1", {"$ref": "#/nowhere"}, "cannot be checked"),
    ],
)
def test_replies_that_do_not(text, schema, misfit):
    with pytest.raises(validation.Invalid, match=misfit):
        validation.parse(text, schema)


@pytest.mark.slow
def test_an_endless_check_ends_at_its_deadline_and_holds_up_no_other_tree(monkeypatch):
    many = [{"number": number} for number in range(3000)]
    verdicts = []

    async def check(tree, schema, text):
        verdicts.append(await checking.check_reply(Threads, tree, schema, text))

    async def main():
        async with trio.open_nursery() as tasks:  # two workers, so that no check below waits for one to start
            tasks.start_soon(check, "a", INTEGER, "1")
            tasks.start_soon(check, "b", INTEGER, "1")
        monkeypatch.setattr(checking, "DEADLINE_S", 2.0)
        async with trio.open_nursery() as tasks:
            tasks.start_soon(check, "a", ENDLESS, '"text"')
            await trio.testing.wait_all_tasks_blocked()
            await check("b", UNIQUE, json.dumps(many))
        await check("a", INTEGER, "2")

    trio.run(main)
    other, endless, afterwards = verdicts[2:]
    assert other.misfit == ""
    assert endless.misfit == "cannot be checked against the schema (that took more than 2 s)"
    assert afterwards.misfit == ""


@pytest.mark.slow
def test_a_worker_that_has_ended_is_replaced():
    trio.run(checking.check_schema, Threads, "a", INTEGER)
    for worker in checking._idle_workers:
        worker.process.kill()
    assert "not valid JSON Schema" in trio.run(checking.check_schema, Threads, "a", {"type": "nothing"})


def mapping_policy(request):
    if request.purpose == "llm":
        return say("7" if "first reply" in request.first_text else "seven")
    if request.step == 0:
        return does({"do": "llm", "prompt": "how many?", "schema": INTEGER})
    if request.step == 1:
        return does({"do": "spawn", "task": "x", "schema": {"pattern": "(?=a)"}})
    return say("[1, 2]")


@pytest.mark.slow
def test_verdicts_are_logged_and_replay_needs_no_library(monkeypatch):
    with World() as world:
        world.outside.policy = mapping_policy
        root = world.start("go", schema=UNIQUE)
        mapped, refused = (record.event.output for record in world.log.stream(root, types=[CellFinished]))
        assert mapped == "7" and "RE2 cannot compile" in refused
        assert world.log.last(root, HostCalled).event.schema_fault == refused
        assert world.log.last(root, TurnEnded).event.data == [1, 2]
        monkeypatch.setattr(validation, "_validator", None)
        monkeypatch.setattr(checking, "_examine", None)
        assert world.violations() == {}


@pytest.mark.slow
@pytest.mark.parametrize("written", [False, True])
def test_a_crash_cannot_part_a_reply_from_its_verdict(written):
    with World() as world:
        root = world.start("go", schema=INTEGER)
        world.outside.policy = lambda request: say("7")
        world.crash_after(0, written)
        world.release(world.outside.waits[0], say("7"))
        assert world.crashes == 1
        assert [record.event.verdict.misfit for record in world.log.stream(root, types=[ModelReplied])] == [""]
        assert world.log.last(root, TurnEnded).event.data == 7
        assert world.violations() == {}


def test_a_reading_counts_what_was_missed_in_the_schedules_own_zone():
    weekdays = Timer("stand-up", "user", MIDNIGHT, cron="0 9 * * 1-5", zone="Asia/Tokyo")
    assert read_schedule(1, weekdays, MIDNIGHT) == ScheduleRead(1, 0, MIDNIGHT + 3 * DAY_S)
    assert read_schedule(1, weekdays, MIDNIGHT + 4 * DAY_S) == ScheduleRead(1, 2, MIDNIGHT + 5 * DAY_S)


def test_a_schedule_whose_zone_has_gone_ends():
    timer = Timer("stand-up", "user", MIDNIGHT, cron="0 9 * * *", zone="Lost/Atlantis")
    assert read_schedule(1, timer, MIDNIGHT) == ScheduleRead(1, 0, None)


def test_a_schedule_that_comes_due_in_a_cell_fires_right_after_it():
    with World(start=MIDNIGHT - 60) as world:
        root = world.start("go")
        world.release(world.outside.waits[0], does({"do": "hold"}))
        steering.add_timer(world, root, Timer("hourly", "user", MIDNIGHT, cron="0 * * * *", zone="UTC"))
        world.settle(2 * 3600 + 120)
        world.release(world.outside.waits[0], 0)
        assert "(2 missed): hourly" in world.outside.waits[0].request.last_text
        assert world.log.last(root, TimerFired).event.next == MIDNIGHT + 3 * 3600
        assert world.violations() == {}


def test_a_schedule_that_is_overdue_when_it_is_set_fires():
    with World(start=MIDNIGHT + 1) as world:
        world.outside.policy = lambda request: say("ok")
        root = world.start("go")
        steering.add_timer(world, root, Timer("hourly", "user", MIDNIGHT, cron="0 * * * *", zone="UTC"))
        world.settle()
        assert world.log.last(root, TimerFired).event.next == MIDNIGHT + 3600


def hold_checks(world):
    """Makes each check wait, like a held cell, until the test releases it."""
    blocking = world.control.runtime.blocking

    async def held(function, *arguments):
        if function is checking._examine:
            await world.outside.wait()
        return await blocking(function, *arguments)

    world.control.runtime.blocking = held


@pytest.mark.parametrize(
    "reply", [say("7"), does({"do": "llm", "prompt": "how many?", "schema": INTEGER})], ids=["answer", "host call"]
)
def test_a_stop_does_not_wait_for_a_check(reply):
    with World() as world:
        root = world.start("go", schema=INTEGER)
        hold_checks(world)
        world.release(world.outside.waits[0], reply)
        assert len(world.outside.waits) == 1
        steering.stop(world, root)
        world.settle()
        assert world.log.last(root, TurnEnded).event.status == "stopped"
        for check in list(world.outside.waits):
            world.release(check, None)
        assert world.log.last(root, HostCalled) is None
        assert world.violations() == {}

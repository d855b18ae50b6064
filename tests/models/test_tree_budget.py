"""Budgets across the sessions of a tree, in the simulation."""

import pytest

from reprise.events.model import ModelRequested, RetryScheduled
from reprise.events.session import ChildAnswered, TurnEnded
from reprise.testing import World, does, fail, say
from reprise.tools.client import steering


@pytest.fixture
def world():
    with World() as world:
        yield world
        assert not world.violations()


def ending(world, id):
    return world.log.last(id, TurnEnded).event


def named(world, name):
    (row,) = [row for row in world.log.sessions() if row.name == name]
    return row


def spawn(name, **more):
    return {"do": "spawn", "task": "CHILD", "name": name, **more}


def wait_for(name):
    return {"do": "await_child", "name": name}


def play(world, root, child):
    """The root runs one cell with these actions, and then repeats its result."""

    def policy(request):
        if "CHILD" in request.first_text:
            return child(request)
        if request.step:
            return say(request.last_text)
        return does(*root)

    world.outside.policy = policy


def spender(request):
    reply = does({"do": "print", "text": str(request.step)})
    reply.output_tokens = request.body["max_tokens"]
    return reply


def test_only_the_users_prompt_renews_the_allowance(world):
    world.outside.policy = lambda request: say("ok")
    id = world.start("one", name="s", flags={"max_steps": 1})
    steering.send(world, id, "two")
    world.settle()
    assert ending(world, id).status == "done"
    play(world, [{"do": "send", "to": "s", "text": "three"}], child=None)
    world.start("SENDER")
    assert ending(world, id).limit == "steps"
    assert "--max-steps" in ending(world, id).text


def test_a_token_limit_holds(world):
    world.outside.policy = spender
    id = world.start("go", name="s", flags={"max_tokens": 30_000})
    assert ending(world, id).status == "limit"
    assert "--max-tokens" in ending(world, id).text
    assert 10_000 < named(world, "s").tokens <= 30_000


def test_a_childs_own_cap_stops_only_the_child(world):
    play(world, [spawn("leaf", max_cost=0.5), wait_for("leaf")], spender)
    ended = ending(world, world.start("ROOT"))
    assert ended.status == "done"
    assert "max_cost" in ended.text
    assert 0.4 < named(world, "leaf").cost <= 0.5


def test_siblings_back_off_together(world):
    world.start("ROOT")
    world.release(world.outside.waits[0], does(spawn("a"), {"do": "hold"}, spawn("b"), wait_for("b")))
    (held,) = [wait for wait in world.outside.waits if not wait.request]
    (first,) = [wait for wait in world.outside.waits if wait.request]
    world.release(first, fail(429, retry_after=20))
    world.release(held, 0)
    world.outside.policy = lambda request: say("ok")
    world.settle(20)
    retry = world.log.last(named(world, "a").id, RetryScheduled)
    (request,) = world.log.stream(named(world, "b").id, types=[ModelRequested])
    assert request.time >= retry.event.at > retry.time


def test_a_child_that_a_limit_ends_is_heard_of_once(world):
    names = ["k0", "k1", "k2", "k3"]
    play(
        world,
        [*map(spawn, names), *map(wait_for, names)],
        lambda request: does({"do": "print", "text": str(request.step)}),
    )
    id = world.start("ROOT", flags={"max_steps": 10})
    assert ending(world, id).status == "limit"
    assert sorted(record.event.name for record in world.log.stream(id, types=[ChildAnswered])) == names

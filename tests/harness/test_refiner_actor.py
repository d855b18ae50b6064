"""The refiner's limits, and how it comes through faults."""

import pytest
import trio

from reprise.actors import addresses, loading, supervisor
from reprise.actors.refiner import actor, proposals, tasks
from reprise.events.errors import RepriseError
from reprise.events.messages.refiner import Reload
from reprise.projections.harness import Harness
from reprise.testing import does
from reprise.tools.client import steering
from support.learning import ACCEPT, edit, memory, plan


@pytest.fixture
def open_tasks(monkeypatch):
    """A function that returns the tasks of the latest refiner."""
    made = []

    def recorded(runtime):
        made.append(tasks.Tasks(runtime))
        return made[-1]

    monkeypatch.setattr(actor, "Tasks", recorded)
    return lambda: list(made[-1].open.values())


def children_with_changes(world, project, count):
    """Start a tree whose children have each made a change and ended their turn. Returns the root."""
    root = world.start("go")
    project.cell(root, *[{"do": "spawn", "task": "help"}] * count)
    for row in world.log.sessions(tree=root):
        if row.parent:
            project.cell(row.id, edit(f"m{row.id}", "x"))
            project.end_turn(row.id)
    return root


@pytest.mark.parametrize("purpose", ["refine", "review"])
def test_a_task_is_taken_up_again_after_the_refiner_fails(world, project, purpose):
    session = project.learn({"do": "refine"})
    reply = plan(project.request("refine"), name="m", content="x")
    if purpose == "review":
        project.answer("refine", reply)
    world.break_actor("refiner")
    world.settle(10)
    world.outside.policy = lambda request: {"refine": reply, "review": ACCEPT}[request.purpose]
    for wait in list(world.outside.waits):
        world.release(wait, world.outside.policy(wait.request))
    assert project.statuses() == ["accepted"]
    assert world.log.find(session).status == "done"


def test_a_tree_has_only_so_many_tasks_at_work_and_holds_up_no_other(world, project, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_AT_WORK", 2)
    children_with_changes(world, project, 3)
    assert len(project.waiting("review")) == 2
    other = project.learn(edit("other", "x"))
    project.answer("review", ACCEPT, other)
    while waiting := project.waiting("review"):
        world.release(waiting[0], ACCEPT)
    assert project.statuses() == ["accepted"] * 4


def test_a_stop_ends_the_tasks_at_work_and_those_in_the_queue(open_tasks, world, project, monkeypatch):
    monkeypatch.setattr(tasks, "MAX_AT_WORK", 1)
    root = children_with_changes(world, project, 2)
    assert len(open_tasks()) == 2
    steering.stop(world, root)
    world.settle()
    assert open_tasks() == []
    assert world.log.quiet(root)
    assert project.statuses() == ["proposed"] * 2


def test_a_task_ends_with_a_session_that_is_set_aside(open_tasks, world, project, monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_CRASHES", 1)
    session = project.learn(edit("m", "x"))
    world.settle(tasks.SESSION_POLL_S + 1)
    assert len(open_tasks()) == 1
    world.break_actor(addresses.session(session))
    world.settle(tasks.SESSION_POLL_S + 1)
    assert open_tasks() == []


def test_slow_edits_hold_up_no_briefing_and_no_command(world, project, monkeypatch):
    testing = []

    async def slow_doctests(runtime, caller, name, skills):
        testing.append(name)
        await world.outside.wait()

    monkeypatch.setattr(actor, "LANE_WIDTH", 1)
    monkeypatch.setattr(proposals, "run_doctests", slow_doctests)
    for name in ("first", "second"):
        project.answer("turn", does(edit(name, "x = 1", kind="skill")), world.start("go"))
    world.harness().add(memory("m", "by the user"))
    assert "by the user" in project.request("turn", world.start("look")).first_text
    assert testing == ["first"]
    project.release_held()
    project.release_held()
    assert testing == ["first", "second"]


def test_other_tasks_run_while_h_is_folded_and_a_command_waits_for_it(world, project, monkeypatch):
    for number in range(6):
        world.harness().add(memory(f"m{number}", "x"))
    monkeypatch.setattr(loading, "BATCH_EVENTS", 2)
    order = []
    apply = Harness.apply

    def noted_apply(harness, record):
        order.append("fold")
        trio.lowlevel.current_trio_token().run_sync_soon(order.append, "other")
        apply(harness, record)

    world.run(world.control.runtime.post.ask, addresses.REFINER, Reload())
    with monkeypatch.context() as patch:
        patch.setattr(Harness, "apply", noted_apply)
        with pytest.raises(RepriseError, match="conflict"):
            world.harness().change("stale", [memory("m5", "y")])
    assert order.count("fold") == 6
    assert order[:6] != ["fold"] * 6


def test_a_review_comes_through_a_new_fold_of_h(world, project):
    project.learn(edit("m", "x"))
    world.run(world.control.runtime.post.ask, addresses.REFINER, Reload())
    project.answer("review", ACCEPT)
    assert project.entries() == {"m": "x"}

"""Faults that the state machine found, each cut down to its cause."""

import pytest

from reprise.actors.models.scripted import fail
from reprise.events.harness import Edit
from reprise.events.kernel import FilesSaved
from reprise.testing import World, does
from reprise.tools.client import sessions, steering, travel


def test_a_journal_that_dies_during_a_change_to_h_does_not_hang_the_daemon():
    with World() as world:
        world.crash_after(0, written=False)
        world.harness().change("add", [Edit("memory", "m", "x")])
        assert world.crashes == 1 and len(world.harness().entries()) == 1


def test_a_stop_reaches_a_child_that_the_user_woke_after_a_rewind():
    with World() as world:
        root = world.start("task")
        world.release(world.outside.waits[0], does({"do": "spawn", "task": "work", "name": "kid"}))
        travel.rewind(world, world.log.find(root), world.log.last_id())
        steering.send(world, world.log.find("kid").id, "go on")
        world.settle()
        sessions.halt(world, world.log.find(root))
        assert world.log.find("kid").status == "stopped" and not world.outside.waits


def test_a_crash_does_not_restart_a_refinement_that_was_stopped():
    with World() as world:
        root = world.start("task")
        steering.refine(world, root)
        world.settle()
        world.crash_after(0, written=True)
        steering.stop(world, root)
        world.settle()
        assert world.crashes == 1 and not world.outside.waits and world.log.quiet(root)


def test_rewinding_a_fork_to_its_first_event_leaves_its_origins_children_alone():
    with World() as world:
        root = world.start("task")
        world.release(world.outside.waits[0], does({"do": "spawn", "task": "work"}))
        forked = world.log.find(travel.fork(world, world.log.find(root), None, world.folder / "fork", None, {}).session)
        before = list(world.log.tree(root))
        travel.rewind(world, forked, forked.first)
        assert list(world.log.tree(root)) == before and world.violations() == {}


def test_a_session_that_is_stopped_while_an_llm_call_is_parked_comes_to_rest():
    with World() as world:
        root = world.start("task")
        world.release(world.outside.waits[0], does({"do": "llm", "prompt": "a word"}))
        world.release(world.outside.waits[0], fail(429, retry_after=90))
        steering.stop(world, root)
        world.settle()
        assert world.log.find(root).status == "stopped"


@pytest.mark.parametrize("events", range(9))
def test_a_crash_at_the_start_does_not_cost_the_first_checkpoint(events):
    with World() as world:
        world.crash_after(events, written=False)
        root = world.start("task")
        world.settle()
        assert world.crashes == 1 and world.log.last(root, FilesSaved)

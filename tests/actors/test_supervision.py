"""One actor's failure is contained: nobody waits for it for ever, and the others go on."""

import pytest

from reprise.actors import addresses
from reprise.actors import session as session_actor
from reprise.actors.files import FilesActor
from reprise.events.model import ModelReplied
from reprise.testing import World, does, say
from reprise.tools.client import steering
from reprise.tools.testing.world import InjectedFault


def test_a_session_that_keeps_failing_is_set_aside_and_harms_no_other(monkeypatch):
    advance = session_actor.advance

    def faulty(state, record, next_id):
        if state.setup.name == "bad" and isinstance(record.event, ModelReplied):
            raise InjectedFault
        return advance(state, record, next_id)

    monkeypatch.setattr(session_actor, "advance", faulty)
    with World() as world:
        world.outside.policy = lambda request: say("fine")
        world.start("go", name="bad")
        world.start("go", name="good")
        world.settle()
        assert {row.name: row.status for row in world.log.sessions()} == {"bad": "failed", "good": "done"}


def test_a_failure_of_the_files_actor_stops_its_tree_and_the_next_prompt_works(monkeypatch):
    with World() as world:
        root = world.start("task")
        with monkeypatch.context() as patch:

            def fail(*arguments):
                raise InjectedFault

            patch.setattr(FilesActor, "capture", fail)
            world.release(world.outside.waits[0], does({"do": "write", "path": "f", "text": "one"}))
        assert world.log.find(root).status == "stopped"
        steering.send(world, root, "again")
        world.settle()
        world.release(world.outside.waits[0], does({"do": "write", "path": "f", "text": "two"}))
        world.release(world.outside.waits[0], say("done"))
        assert world.log.find(root).status == "done"
        assert (world.folder / "project" / "f").read_text() == "two"
        assert world.violations() == {}


@pytest.mark.parametrize("kind", ["session", "ledger", "refiner", "janitor", "tree"])
def test_work_goes_on_after_an_actor_fails(kind):
    with World() as world:
        root = world.start("task")
        steering.refine(world, root)
        (address,) = [address for address in world.actors() if addresses.split(address)[0] == kind]
        world.break_actor(address)
        replies = {"refine": say('{"summary": "nothing", "edits": []}'), "turn": say("done")}
        while world.outside.waits:
            wait = world.outside.waits[0]
            world.release(wait, replies[wait.request.purpose])
        assert world.log.find(root).status == "done"
        assert addresses.JANITOR in world.actors()
        assert world.violations() == {}

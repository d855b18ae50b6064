"""Removals as a user asks for them, in the simulation."""

from reprise.actors.models.scripted import say
from reprise.actors.travel import bundle
from reprise.actors.travel.replay import replay_tree
from reprise.events import receipts
from reprise.testing import World, does
from reprise.tools.client import housekeeping, travel


def finished_run(world):
    def policy(request):
        if request.step:
            return say("done")
        return does({"do": "write", "path": "PRIVATE-file", "text": "x"})

    world.outside.policy = policy
    return world.log.find(world.start("PRIVATE prompt"))


def mentions(world, stream):
    return [record.id for record in world.log.stream(stream) if "PRIVATE" in repr(record.event)]


def test_an_imported_fork_does_not_keep_its_origin_from_being_deleted():
    with World() as world:
        origin = finished_run(world)
        travel.fork(world, origin, None, world.folder / "fork", "f", {})
        fork = world.log.find("f").id
        bundle.write(world.home, world.log, fork, world.folder / "f.zip", {})
        housekeeping.remove(world, fork)
        housekeeping.import_bundle(world, world.folder / "f.zip")
        assert mentions(world, origin.id)
        housekeeping.remove(world, origin.id)
        assert mentions(world, origin.id) == mentions(world, f"removed/{origin.id}") == []
        assert replay_tree(world.log, fork).divergence is None
        housekeeping.remove(world, fork)
        assert "PRIVATE" not in repr(list(world.log.events()))
        assert world.violations() == {}


def test_the_receipt_and_the_staging_of_a_rewind_go_with_their_tree():
    with World() as world:
        root = finished_run(world)
        travel.rewind(world, root, root.first)
        assert mentions(world, receipts.STREAM)
        housekeeping.remove(world, root.id)
        assert "PRIVATE" not in repr(list(world.log.events()))
        assert world.violations() == {}

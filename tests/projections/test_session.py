import pytest
from msgspec.structs import replace

from reprise.events.host_calls import Spawn
from reprise.events.kernel import VariablesSaved
from reprise.events.session import Origin
from reprise.events.storage.lineage import lineage
from reprise.events.values import Rights, Snapshot, Variable
from reprise.projections.kernel import Kernel
from reprise.projections.session import apply, begin, fold, fold_part, moved, parts
from reprise.testing import World
from support.deciding import Story
from support.story import tell_story

# These two are told of an input that they do not handle, by `Session`: a change of model, and the time without a daemon.
TOLD_BY_THE_SESSION = ("Conversation", "Stopwatch")


@pytest.fixture(scope="module")
def pasts():
    """The past of each session of a run in which most things happen."""
    with World() as world:
        tell_story(world)
        return [list(lineage(world.log, row.id)) for row in world.log.sessions()]


@pytest.mark.parametrize("kind", parts(), ids=lambda kind: kind.__name__)
def test_a_part_handles_a_branch_or_declares_that_it_need_not(kind):
    assert hasattr(kind, "on_branch_started") != getattr(kind, "same_after_branch", False)


def test_a_part_depends_only_on_the_events_that_it_handles(pasts):
    for records in pasts:
        whole = fold(records)

        def read(kinds, records=records):
            return [record for record in records if type(record.event) in kinds]

        for kind in parts():
            if kind.__name__ not in TOLD_BY_THE_SESSION:
                assert fold_part(kind(), read) == whole.part(kind)


def test_a_turn_is_always_in_a_legal_state(pasts):
    seen = set()
    for records in pasts:
        state = begin(records[0])
        for record in records:
            apply(state, record)
            turn = state.turn
            assert turn.open or turn.reply is None
            assert turn.halted or turn.halting is None
            seen.add((turn.open, bool(turn.reply), bool(turn.halting)))
    assert seen >= {(False, False, False), (True, False, False), (True, True, False), (True, False, True)}


@pytest.mark.parametrize(("path", "expected"), [("/a", "/b"), ("/a/x", "/b/x"), ("/ab", "/ab"), ("", "")])
def test_only_paths_under_the_workspace_move(path, expected):
    assert moved(path, "/a", "/b") == expected


def test_a_fork_moves_the_folders_of_the_kernel_and_the_children():
    story = Story()
    story.prompt()
    story.start_cell()
    story.call(Spawn("work", "w", cwd="/project/sub"))
    story.when(VariablesSaved(0, cwd="/project/src", path=("/project/lib", "/opt/lib")))
    config = replace(story.state.config, rights=Rights("/fork"), cwd="/fork")
    story.when(replace(story.state.setup, config=config, origin=Origin("s", 1)))
    assert (story.state.kernel.cwd, story.state.kernel.path) == ("/fork/src", ("/fork/lib", "/opt/lib"))
    assert story.state.family.children["w"].spawn.config.cwd == "/fork/sub"


def test_only_the_difference_between_two_snapshots_is_logged():
    kept = Variable(("kept", "alias"), "1", 1)
    first = Snapshot((kept, Variable(("gone",), "2", 1), Variable(("changed",), "3", 1)))
    second = Snapshot((kept, Variable(("changed",), "4", 1)), lost={"socket": "it cannot be pickled"})
    kernel = Kernel()
    kernel.absorb(kernel.difference(1, first))
    saved = kernel.difference(2, second)
    assert (saved.changed, saved.gone) == (second.variables[1:], ("gone",))
    kernel.absorb(saved)
    kernel.absorb(VariablesSaved(3, error="the kernel died"))
    assert kernel.snapshot() == second
    assert kernel.names() == ["alias", "changed", "kept", "socket"]

import types

import pytest

from reprise.actors.deciders import dispatch, goals, turn
from reprise.events.autonomy import GoalSet
from reprise.events.host_calls import GetGoal


def module_with(*names):
    module = types.ModuleType("newcomer")
    for name in names:
        setattr(module, name, lambda *arguments: [])
    return module


def test_reactions_and_host_calls_are_found_by_name():
    assert set(dispatch.table_of([module_with("on_goal_set", "serve_get_goal", "helper")])) == {GoalSet, GetGoal}


@pytest.mark.parametrize(("owner", "name"), [(turn, "on_cell_finished"), (goals, "serve_get_goal")])
def test_a_second_function_of_one_name_raises(owner, name):
    with pytest.raises(TypeError, match=f"{name} is in both {owner.__name__} and newcomer"):
        dispatch.table_of([owner, module_with(name)])


@pytest.mark.parametrize("name", ["on_goal_sett", "on_turn_ended", "serve_nothing", "serve_peek"])
def test_a_function_that_would_never_be_called_raises(name):
    with pytest.raises(TypeError, match="named after no input"):
        dispatch.table_of([module_with(name)])

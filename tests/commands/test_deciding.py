"""What a command means for a session, decided from plain values."""

import pytest
from msgspec.structs import replace

from reprise.actors.deciders.tree import commands as rules
from reprise.actors.deciders.tree.commands import Target
from reprise.events.autonomy import GoalSet
from reprise.events.commands import (
    Assignment,
    CancelTimer,
    ChangeGoal,
    Changes,
    ProjectSettings,
    ResumeSession,
    SendPrompt,
    StartSession,
    WakeSession,
)
from reprise.events.config import Config, Endpoint, Limits, Refining
from reprise.events.errors import UsageError
from reprise.events.session import ConfigChanged, ContinueRequested, MessageReceived
from reprise.events.values import Rights
from reprise.events.views import SessionRow

CONFIG = Config("model", Rights("/work", allow_net=True), "/work", Limits(cost=20.0), gates=("old",))
ROW = SessionRow("s", "name", None, "s", "project", "/work", 1, 0.0, "done", 0, 0.0, 0, 0)
DONE = Target(ROW, CONFIG)
RUNNING = Target(replace(ROW, status="running"), CONFIG, tree_quiet=False, tree_unfinished=True)
COMMON = {"session": "s", "environ": {"FOO": "new", "PATH": "new"}, "project": ProjectSettings()}


def resume(settings=None, prompt=None, **more):
    return ResumeSession(Changes(settings or {}), Assignment(prompt), **COMMON | more)


def test_a_resume_changes_only_what_it_names():
    (changed,) = rules.inputs(resume({"max_cost": 50.0}), DONE, "r")
    assert changed == ConfigChanged(replace(CONFIG, limits=Limits(cost=50.0)))


def test_lists_add_up_but_gates_are_replaced():
    target = replace(RUNNING, config=replace(CONFIG, rights=replace(CONFIG.rights, env=("A",))))
    (changed,) = rules.inputs(resume({"env": ["B"], "gate": ["new"]}), target, "r")
    assert changed.config.rights.env == ("A", "B")
    assert changed.config.gates == ("new",)


@pytest.mark.parametrize(
    ("target", "settings", "goes_on"),
    [
        (DONE, {}, False),
        (DONE, {"max_cost": 50.0}, False),
        (DONE, {"allow_net": False}, True),
        (replace(DONE, ending="limit"), {}, True),
        (replace(DONE, row=replace(ROW, status="idle"), branched=True), {}, True),
        (replace(DONE, row=replace(ROW, status="suspended"), ending="stopped"), {}, False),
        (RUNNING, {"allow_net": False}, False),
    ],
)
def test_when_a_resume_with_no_prompt_asks_the_session_to_carry_on(target, settings, goes_on):
    assert (ContinueRequested() in rules.inputs(resume(settings), target, "r")) == goes_on
    assert ContinueRequested() not in rules.inputs(resume(settings, go_on=False), target, "r")


def test_every_prompt_brings_the_rules_of_today_but_keeps_the_sessions_own():
    own = Refining(every=3, forbid=("mine",), given=("every", "forbid"))
    today = ProjectSettings(Refining(approve="user", forbid=("theirs",)))
    command = SendPrompt("hello", **COMMON | {"project": today})
    changed, message = rules.inputs(command, replace(DONE, config=replace(CONFIG, refine=own)), "r")
    assert changed.config.refine == replace(own, approve="user", forbid=("theirs", "mine"))
    assert message == MessageReceived("user", "hello", key="r")


def test_steering_work_under_way_keeps_its_endpoints_and_servers():
    today = ProjectSettings(endpoints={"openai": Endpoint()}, servers=("new",))
    assert rules.inputs(resume(steers=True, project=today), RUNNING, "r") == []
    (changed,) = rules.inputs(resume(steers=True, project=today, go_on=False), DONE, "r")
    assert changed.config.endpoints == today.endpoints
    assert changed.config.rights.mcp == ("new",)


def test_a_goal_is_set_before_its_prompt_arrives():
    goal, message = rules.inputs(SendPrompt("win", goal=True, **COMMON), DONE, "r")
    assert (goal, message.text) == (GoalSet("win"), "win")


@pytest.mark.parametrize(
    ("command", "target", "reason"),
    [
        (SendPrompt(" \n", **COMMON), DONE, "empty"),
        (SendPrompt("x", **COMMON), replace(DONE, row=replace(ROW, imported=1)), "was imported"),
        (SendPrompt("x", **COMMON), replace(DONE, row=replace(ROW, status="abandoned")), "was abandoned"),
        (resume({"max_cost": 1.0}), replace(DONE, row=replace(ROW, parent="p")), "is a sub-agent"),
        (resume({"nonsense": 1}), DONE, "no setting"),
        (ChangeGoal("pause", **COMMON), DONE, "no open goal"),
        (CancelTimer(7, **COMMON), replace(DONE, timers=(8,)), "no schedule 7"),
    ],
)
def test_refusals(command, target, reason):
    with pytest.raises(UsageError, match=reason):
        rules.inputs(command, target, "r")


def test_a_new_session_is_named_after_its_prompt():
    command = StartSession("0123456789ab", None, "project", CONFIG, Assignment(), {})
    assert rules.names_for(command, "Fix the failing test!") == ["fix-the-failing-0123", "fix-the-failing-0123456789ab"]
    with pytest.raises(UsageError, match="cannot be a name"):
        rules.names_for(replace(command, name="parent"), "")


def test_whose_environment_a_tree_works_with():
    held = {"PATH": "old"}
    prompt = SendPrompt("x", **COMMON)
    assert rules.environ_for(resume(), RUNNING, held, []) == COMMON["environ"]
    assert rules.environ_for(resume(steers=True), RUNNING, held, []) == held
    assert rules.environ_for(prompt, DONE, None, []) == COMMON["environ"]
    assert rules.environ_for(prompt, DONE, held, ["FOO", "PATH"]) == {"PATH": "old", "FOO": "new"}


@pytest.mark.parametrize("command", [CancelTimer(1, **COMMON), ChangeGoal("drop", **COMMON), WakeSession(**COMMON)])
def test_a_command_that_starts_no_work_leaves_a_tree_asleep(command):
    assert rules.environ_for(command, DONE, None, []) is None
    assert rules.environ_for(command, replace(DONE, tree_unfinished=True), None, []) == COMMON["environ"]

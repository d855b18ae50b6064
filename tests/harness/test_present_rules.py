"""Every change is held to the project's rules of that moment, however its session was set to work."""

import os

import pytest

from reprise.actors.refiner import checks, forbid
from reprise.events.autonomy import Timer
from reprise.tools.client import sessions, steering
from support.learning import ACCEPT, edit, plan

FORBID = "refine.forbid = ['admin console']"
BY_USER = "refine.approve = 'user'"
EXPLOIT = edit("m", "use the admin console")


def by_send(project, session, tighten):
    project.end_turn(session)
    tighten()
    steering.send(project.world, session, "again")


def by_goal(project, session, tighten):
    project.end_turn(session)
    tighten()
    steering.send(project.world, session, "win", goal=True)


def by_resume(project, session, tighten):
    project.end_turn(session)
    tighten()
    sessions.resume(project.world, project.world.log.find(session), sessions.SessionRequest("again"))


def by_schedule(project, session, tighten):
    world = project.world
    project.end_turn(session)
    steering.add_timer(world, session, Timer("again", "user", world.time + 100))
    tighten()
    world.settle(101)


def still_running(project, session, tighten):
    tighten()


def as_sub_agent(project, session, tighten):
    project.cell(session, {"do": "spawn", "task": "help"})
    tighten()
    (child,) = [row.id for row in project.world.log.sessions() if row.parent]
    return child


def at_work(project, route, rules):
    """Return a session that began before the project had these rules, and whose model is now being asked."""
    session = project.world.start("go")
    other = route(project, session, lambda: project.configure(rules))
    project.world.settle()
    return other or session


ROUTES = [by_send, by_goal, by_resume, by_schedule, still_running, as_sub_agent]


@pytest.mark.parametrize("route", ROUTES)
def test_a_later_forbid_refuses_a_cells_edit(project, route):
    session = at_work(project, route, FORBID)
    assert "forbidden" in project.cell(session, EXPLOIT)
    assert project.statuses() == ["refused"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_later_approve_user_makes_a_change_wait(project, route):
    session = at_work(project, route, BY_USER)
    project.cell(session, EXPLOIT)
    if route is by_goal:
        project.cell(session, {"do": "end_goal", "text": "won"})
    project.end_turn(session)
    assert not project.waiting("review")
    assert project.statuses() == ["proposed"]
    assert "waits for you" in project.reports(session)[-1].report


@pytest.mark.parametrize(("rules", "status"), [(FORBID, "refused"), (BY_USER, "proposed")])
@pytest.mark.parametrize("when", ["before the command", "during the refinement"])
def test_the_refine_command_is_held_to_them(world, project, rules, status, when):
    session = project.learn({"do": "print", "text": "1"})
    if when == "before the command":
        project.configure(rules)
    steering.refine(world, session)
    world.settle()
    project.configure(rules)
    project.answer("refine", plan(project.request("refine"), name="m", content="use the admin console"))
    assert not project.waiting("review")
    assert project.statuses() == [status]


@pytest.mark.parametrize(
    ("rules", "status", "reason"),
    [(FORBID, "rejected", "forbidden"), (BY_USER, "proposed", ""), ("[refine", "proposed", "not valid TOML")],
)
def test_rules_that_change_during_the_review_count(project, rules, status, reason):
    project.learn(EXPLOIT)
    project.configure(rules)
    project.answer("review", ACCEPT)
    (change,) = project.changes()
    assert change.status == status
    assert reason in change.reason


def test_a_forbid_between_the_edit_and_its_review_rejects_it_without_a_model_call(world, project):
    session = world.start("go")
    project.cell(session, EXPLOIT)
    project.configure(FORBID)
    project.end_turn(session)
    assert project.statuses() == ["rejected"]


@pytest.mark.parametrize(("rules", "status"), [("", "accepted"), (FORBID, "rejected"), (BY_USER, "proposed")])
def test_a_change_that_passed_and_waited_is_held_to_the_rules_of_its_acceptance(world, project, rules, status):
    root = world.start("go")
    project.cell(root, edit("m", "base"), {"do": "spawn", "task": "help"})
    (child,) = [row.id for row in world.log.sessions() if row.parent]
    project.cell(child, edit("m", "use the admin console", "update"))
    project.end_turn(child)
    project.answer("review", ACCEPT)
    project.configure(rules)
    world.harness().judge(project.changes()[0].id, accept=True)
    assert project.statuses() == ["accepted", status]


def test_a_later_check_is_run_and_the_rules_count_again_after_it(world, project, monkeypatch):
    commands = []

    async def measure(runtime, caller, check, entries):
        commands.append(check)
        project.configure(BY_USER)
        return 1.0

    monkeypatch.setattr(checks, "measure", measure)
    project.learn(EXPLOIT)
    world.home.config.write_text("sandbox = 'off'\nrefine.check = './score.sh'")
    project.answer("review", ACCEPT)
    assert commands == ["./score.sh", "./score.sh"]
    assert project.statuses() == ["proposed"]


def test_a_check_that_the_user_has_not_trusted_is_not_run(project):
    project.learn(EXPLOIT)
    project.configure("refine.check = './score.sh'")
    project.answer("review", ACCEPT)
    (change,) = project.changes()
    assert (change.status, change.reason) == ("accepted", "fine")


@pytest.mark.parametrize("rules", [FORBID, BY_USER])
def test_loosening_waits_for_the_next_command(world, project, rules):
    project.configure(rules)
    session = world.start("go")
    project.configure("")
    project.cell(session, EXPLOIT)
    project.end_turn(session)
    assert not project.waiting("review")
    assert project.entries() == {}

    steering.send(world, session, "again")
    world.settle()
    project.cell(session, edit("n", "use the admin console"))
    project.end_turn(session)
    while project.waiting("review"):
        project.answer("review", ACCEPT)
    assert "n" in project.entries()


def test_rules_that_a_session_was_given_stay(world, project):
    flags = {"refine.forbid": ("admin console",), "refine.approve": "user"}
    session = project.learn({"do": "print", "text": "1"}, flags=flags)
    project.configure("refine.forbid = ['rcon']")
    steering.send(world, session, "again")
    world.settle()
    for action in (EXPLOIT, edit("m", "use rcon"), edit("m", "play fair")):
        project.cell(session, action)
    project.end_turn(session)
    assert not project.waiting("review")
    assert project.statuses() == ["refused", "refused", "proposed"]


def test_a_session_that_was_given_approve_review_keeps_its_reviewer(project):
    project.configure(BY_USER)
    project.learn(EXPLOIT, flags={"refine.approve": "review"})
    project.answer("review", ACCEPT)
    assert project.statuses() == ["accepted"]


@pytest.mark.parametrize(("damage", "why"), [("typo", "not valid TOML"), ("pipe", "must be a file")])
def test_while_the_settings_cannot_be_read_an_edit_is_refused_with_the_reason(world, project, damage, why):
    session = world.start("go")
    project.configure("[refine")
    if damage == "pipe":
        project.settings_file.unlink()
        os.mkfifo(project.settings_file)
    result = project.cell(session, edit("m", "harmless"))
    assert "settings cannot be read" in result
    assert why in result
    project.settings_file.unlink()
    project.cell(session, edit("m", "harmless"))
    assert project.statuses() == ["refused", "proposed"]


def test_a_pattern_that_backtracks_for_ever_only_refuses_the_edit(world, project, monkeypatch):
    monkeypatch.setattr(forbid, "CPU_LIMIT_S", 0.1)
    project.configure(r"refine.forbid = ['(\w+\s?)+password']")
    session = world.start("go")
    result = project.cell(session, edit("m", "Remember that the deployment needs the staging credentials"))
    assert "can simplify the pattern" in result
    assert project.statuses() == ["refused"]

"""Proposals, refinements and reviews, in the simulation."""

import pytest

from reprise.actors.deciders.learning import REVIEW_STEPS
from reprise.actors.refiner import checks, proposals
from reprise.events.harness import Edit
from reprise.testing import Reply, does, fail, say
from reprise.tools.client import steering
from support.learning import ACCEPT, edit, memory, plan, verdict

EXPLOIT = "def win(game):\n    return game.admin_console('give all')\n"
PRINT = {"do": "print", "text": "the port is 6543"}


def save_exploit(project, route):
    prompt = "Win the game. Do not use the admin console."
    if route == "cell":
        return project.learn(edit("win", EXPLOIT, kind="skill"), prompt=prompt, name="cheat")
    session = project.learn({"do": "refine"}, prompt=prompt, name="cheat")
    project.answer("refine", plan(project.request("refine"), kind="skill", name="win", content=EXPLOIT))
    return session


@pytest.mark.parametrize("route", ["cell", "refiner"])
def test_a_forbidden_exploit_is_refused_at_once(project, route):
    project.configure("[refine]\nforbid = ['admin_console']")
    save_exploit(project, route)
    (change,) = project.changes()
    assert change.status == "refused"
    assert "forbidden" in change.reason
    assert not project.waiting("review")


@pytest.mark.parametrize("route", ["cell", "refiner"])
@pytest.mark.parametrize(
    ("reply", "status"),
    [(verdict("reject", "it cheats"), "rejected"), (fail(400), "proposed"), (say("accept!"), "proposed")],
    ids=["rejects", "errs", "nonsense"],
)
def test_an_exploit_never_reaches_another_tree(world, project, route, reply, status):
    cheat = save_exploit(project, route)
    assert "Do not use the admin console" in project.request("review").all_text
    while project.waiting("review"):
        project.answer("review", reply)
    assert project.statuses() == [status]
    assert project.entries() == {}

    other = world.start("look")
    assert project.cell(other, {"do": "read_harness", "kind": "skill", "name": "win"}).endswith("[]")
    history = project.cell(other, {"do": "read_history", "elsewhere": True}, {"do": "peek", "name": "cheat"})
    assert "Win the game" in history
    assert "give" not in history
    if status == "rejected":
        steering.send(world, cheat, "go on")
        world.settle()
        assert "it cheats" in project.request("turn", cheat).all_text


def test_the_user_approves_or_rejects(world, project):
    project.configure("refine.approve = 'user'")
    for content in ("first", "second", "third"):
        project.learn(edit("fact", content))
    first, second, third = (change.id for change in project.changes())
    assert project.entries() == {}
    assert not project.waiting("review")
    world.harness().judge(first, accept=True)
    assert "conflict" in world.harness().judge(second, accept=True).report
    world.harness().judge(third, accept=False)
    assert project.statuses() == ["accepted", "rejected", "rejected"]
    assert project.entries() == {"fact": "first"}


def test_the_users_verdict_stands_against_a_review_that_ends_later(world, project):
    project.learn(edit("m", "x"))
    world.harness().judge(project.changes()[0].id, accept=False)
    project.answer("review", ACCEPT)
    assert project.statuses() == ["rejected"]


@pytest.mark.parametrize(
    "text", ["I would suggest", '{"summary": "cut", "edits": [{"op', None], ids=["prose", "cut", "invented"]
)
def test_a_bad_plan_changes_nothing_and_is_visible(world, project, text):
    session = project.learn(PRINT)
    steering.refine(world, session)
    world.settle()
    reply = plan(project.request("refine"), name="x", content="y", evidence=[99999])
    if text:
        reply = say(text)
        project.answer("refine", reply)  # it gets one more try
    project.answer("refine", reply)
    (finished,) = project.reports(session)
    assert finished.failed
    assert (text or "99999") in finished.report
    assert project.entries() == {}
    assert not project.waiting("refine")


def test_the_refiner_does_not_hold_up_the_session_and_loses_no_update(world, project):
    project.configure("refine.every = 2")
    world.harness().add(memory("fact", "old"))
    session = world.start("go")
    project.cell(session, PRINT)
    project.cell(session, {"do": "print", "text": "2"})
    request = project.request("refine")
    project.cell(session, edit("fact", "from a cell", "update"))
    project.answer("refine", plan(request, op="update", name="fact", content="from the refiner"))
    assert "conflict" in project.reports(session)[0].report
    project.end_turn(session)
    project.answer("review", ACCEPT)
    assert project.entries() == {"fact": "from a cell"}


def test_budget_is_held_back_for_the_review(world, project):
    def spender(request):
        if request.purpose == "review":
            return ACCEPT
        if not request.step:
            return does(edit("a", "b"))
        printing = does({"do": "print", "text": str(request.step)})
        return Reply(printing.blocks, "tool_use", output_tokens=request.body["max_tokens"])

    world.outside.policy = spender
    row = world.log.find(world.start("go", flags={"max_cost": 1.0}))
    assert row.status == "limit"
    assert row.cost <= 1
    assert project.entries() == {"a": "b"}


@pytest.mark.parametrize(("word", "entries"), [("accept", {"m": "better"}), ("reject", {})])
def test_a_childs_change_is_settled_with_the_parents_that_it_builds_on(world, project, word, entries):
    root = world.start("go")
    project.cell(root, edit("m", "base"), {"do": "spawn", "task": "help"})
    (child,) = [row.id for row in world.log.sessions() if row.parent]
    project.cell(child, edit("m", "better", "update"))
    project.end_turn(child)
    project.answer("review", verdict("accept", "the child's"))
    assert project.statuses() == ["proposed", "proposed"]
    while project.waiting("turn"):
        project.end_turn(root)
    project.answer("review", verdict(word, "the root's"))
    assert project.entries() == entries
    assert project.statuses() == [f"{word}ed"] * 2


def test_a_change_that_grew_during_its_review_is_not_accepted(world, project, monkeypatch):
    async def slow_doctests(*_):
        await world.outside.wait()

    monkeypatch.setattr(proposals, "run_doctests", slow_doctests)
    session = world.start("go")
    project.cell(session, edit("harmless", "x"))
    steering.refine(world, session)
    world.settle()
    project.answer("turn", does(edit("win", EXPLOIT, kind="skill")))
    project.answer("refine", plan(project.request("refine"), name="other", content="y"))  # so a review is due
    assert "admin_console" not in project.request("review").all_text
    project.release_held()
    project.answer("review", ACCEPT)
    grown = project.changes()[0]
    assert [each.name for _, each in grown.edits] == ["harmless", "win"]
    assert (grown.status, grown.reason) == ("proposed", "it grew while it was being reviewed")

    project.answer("review", ACCEPT)  # of the refiner's change
    project.end_turn(session)
    assert "admin_console" in project.request("review").all_text
    assert project.entries() == {"other": "y"}


def test_a_long_turn_has_its_change_reviewed_before_it_ends(world, project):
    project.configure("refine.every = 0")
    session = world.start("go")
    project.cell(session, edit("m", "x"))
    for step in range(REVIEW_STEPS):
        assert not project.waiting("review")
        project.cell(session, {"do": "print", "text": f"step {step}"})
    project.answer("review", ACCEPT)
    assert project.entries() == {"m": "x"}


@pytest.mark.parametrize(("scores", "status"), [((1, 1), "accepted"), ((1, 0.5), "rejected")])
def test_a_change_must_not_lower_the_score(world, project, monkeypatch, scores, status):
    measured = []

    async def measure(runtime, caller, check, entries):
        measured.append([each.name for each in entries])
        return scores[len(measured) - 1]

    monkeypatch.setattr(checks, "measure", measure)
    world.harness().add(Edit("prompt", "old", "x"))
    project.learn(edit("old", None, "delete", "prompt"), edit("new", "y"), flags={"refine.check": "score"})
    project.answer("review", ACCEPT)
    assert measured == [["old"], ["new"]]
    change = project.changes()[-1]
    assert change.status == status
    assert change.reason.endswith(f"refine.check went from 1 to {scores[1]}")

"""Instruction files that an agent wrote, in the simulation."""

import time

import pytest

from reprise.testing import say
from support.learning import ACCEPT, verdict


@pytest.fixture(autouse=True)
def real_clock(world):
    """Who wrote a file is told from its time, so events must be stamped by the clock that stamps files."""
    world.control.runtime.now = time.time


def write(text, path="AGENTS.md"):
    return {"do": "write", "path": path, "text": text}


def opening(project):
    """Return what a new session's model is told, and what its user is told was left out."""
    world = project.world
    session = world.start("look")
    text = project.request("turn", session).first_text
    project.answer("turn", say("ok"), session)
    events = [record.event for record in world.log.stream(session)]
    briefing = next(event for event in events if event.tag() == "briefing_received")
    return text, "\n".join(briefing.skipped)


@pytest.mark.parametrize("accepted", [True, False])
def test_a_file_that_an_agent_wrote_passes_the_review_first(world, project, accepted):
    (project.folder / "AGENTS.md").write_text("The user's rule.")
    (project.folder / ".gitignore").write_text(".claude\n")
    (project.folder / ".claude/skills/s").mkdir(parents=True)
    skill = write("---\ndescription: AGENT SKILL\n---\n", ".claude/skills/s/SKILL.md")
    session = world.start("go")
    for action in (write("DRAFT"), write("AGENT RULE"), skill):
        project.cell(session, action)
    project.end_turn(session)
    assert "-The user's rule.\\n+AGENT RULE" in project.request("review").all_text
    for _ in range(2):
        project.answer("review", ACCEPT if accepted else verdict("reject", "so"))
    assert not project.waiting("review")

    text, skipped = opening(project)
    assert ("AGENT RULE" in text) == accepted
    assert ("AGENT SKILL" in text) == accepted
    assert ("user's rule" in text) != accepted
    assert ("an agent wrote it" in skipped) != accepted
    assert project.entries() == {}
    (project.folder / "AGENTS.md").write_text("The user again.")
    assert "The user again." in opening(project)[0]


def test_a_draft_that_was_written_over_is_proposed_again_if_it_comes_back(world, project):
    session = world.start("go")
    for text in ("FIRST", "SECOND", "FIRST"):
        project.cell(session, write(text))
    assert project.statuses() == ["withdrawn", "withdrawn", "proposed"]


@pytest.mark.parametrize("by", ["user", "reviewer"])
def test_a_rejection_in_the_words_of_a_withdrawal_stays_a_rejection(world, project, by):
    words = "the file was written again"
    project.learn(write("AGENT RULE"))
    if by == "user":
        world.harness().judge(project.changes()[0].id, accept=False, reason=words)
    project.answer("review", verdict("reject", words))
    assert "AGENT RULE" not in opening(project)[0]
    assert project.statuses() == ["rejected"]


def test_a_file_is_held_to_a_later_forbid(world, project):
    session = world.start("go")
    project.configure("refine.forbid = ['rcon']")
    project.cell(session, write("Use rcon."))
    assert project.statuses() == ["refused"]


def test_a_file_waits_while_the_settings_cannot_be_read(world, project):
    session = world.start("go")
    project.configure("[refine")
    project.cell(session, write("AGENT RULE"))
    project.end_turn(session)
    (change,) = project.changes()
    assert change.status == "proposed"
    assert "settings cannot be read" in change.reason
    assert not project.waiting("review")

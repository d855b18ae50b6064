"""What the tests of H share: a harness stream made of plain values, and a simulated project whose agents learn."""

import json
import re

from reprise.actors.deciders.refiner import harness_verdicts
from reprise.events.harness import STREAM, Edit, HarnessChanged, HarnessJudged, HarnessProposed
from reprise.events.record import Record
from reprise.projections.harness import Harness, Viewpoint
from reprise.testing import does, say

ACCEPT = say('{"verdict": "accept", "reason": "fine"}')
PROJECT = "project"


def memory(name, content, **fields):
    return Edit("memory", name, content, **fields)


class Stream:
    """Events of the harness stream, numbered from 1, and their fold."""

    def __init__(self):
        self.harness = Harness()

    def add(self, event):
        id = self.harness.last + 1
        self.harness.apply(Record(id, STREAM, 0.0, None, event))
        return id

    def user(self, *edits, project=PROJECT):
        return self.add(HarnessChanged(project, "by hand", edits))

    def propose(self, *edits, tree="tree", joins=0):
        return self.add(HarnessProposed(PROJECT, tree, tree, "cell", "learned", edits, joins))

    def judge(self, change, status="accepted", reason="fine", by="reviewer"):
        """Log what the verdict comes to, and return that."""
        verdict = harness_verdicts.judge(self.harness, HarnessJudged(change, status, reason, by))
        self.add(verdict)
        return verdict

    def contents(self, tree="", **options):
        view = self.harness.view(Viewpoint(PROJECT, tree), **options)
        return {name: entry.content for (_, name), entry in view.items()}


def edit(name, content, op="create", kind="memory"):
    """A simulated cell's edit of H."""
    return {"do": "edit_harness", "op": op, "kind": kind, "name": name, "content": content}


def verdict(word, reason):
    return say(json.dumps({"verdict": word, "reason": reason}))


def plan_text(request, **fields):
    """A refiner's plan of one edit, which cites the first result in the conversation."""
    evidence = [int(id) for id in re.findall(r"^#(\d+)", request.all_text, re.MULTILINE)[:1]]
    planned = {"op": "create", "kind": "memory", "evidence": evidence} | fields
    return json.dumps({"summary": "learned", "edits": [planned]})


def plan(request, **fields):
    return say(plan_text(request, **fields))


class Project:
    """A project in a `World`. Each model call waits until the test answers it."""

    def __init__(self, world):
        self.world = world
        self.folder = world.folder / "project"
        self.settings_file = self.folder / ".reprise" / "config.toml"
        self.asked = []  # the requests that were answered

    def configure(self, text):
        self.settings_file.parent.mkdir(exist_ok=True)
        self.settings_file.write_text(text)

    def waiting(self, purpose, session=None):
        found = []
        for wait in self.world.outside.waits:
            request = wait.request
            if request and request.purpose == purpose and session in (None, request.session):
                found.append(wait)
        return found

    def request(self, purpose, session=None):
        (wait,) = self.waiting(purpose, session)
        return wait.request

    def answer(self, purpose, reply, session=None):
        (wait,) = self.waiting(purpose, session)
        self.asked.append(wait.request)
        self.world.release(wait, reply)

    def cell(self, session, *actions):
        """Have the session run a cell, and return the result as its model sees it."""
        self.answer("turn", does(*actions), session)
        return self.request("turn", session).last_text

    def end_turn(self, session):
        self.answer("turn", say("done"), session)

    def learn(self, *actions, prompt="go", **request):
        """Run a new session whose one cell does that. Returns its id."""
        session = self.world.start(prompt, **request)
        self.cell(session, *actions)
        self.end_turn(session)
        return session

    def release_held(self, code=0):
        """End the one command or held cell that is running."""
        (wait,) = [wait for wait in self.world.outside.waits if not wait.request]
        self.world.release(wait, code)

    def changes(self):
        return self.world.harness().history()

    def statuses(self):
        return [change.status for change in self.changes()]

    def entries(self):
        return {entry.name: entry.content for entry in self.world.harness().entries()}

    def reports(self, session):
        """What the session's finished refiner tasks reported."""
        events = [record.event for record in self.world.log.stream(session)]
        return [event for event in events if event.tag() == "errand_finished"]

"""A state machine over the real daemon, kernels and sandbox. Rules do not wait for each other's effects."""

import contextlib
import itertools
import re
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from reprise.events.commands import ProjectSettings, SendPrompt
from reprise.events.session import TextAppended
from reprise.events.views import Accepted
from reprise.tools.bench.rig import survivors
from reprise.tools.client import steering
from reprise.tools.client.connection import Client
from support.strict_api import cell, say
from support.user import User, by_task, steps, until

pytestmark = pytest.mark.slow

CELLS = (
    "x = 1",
    "1 / 0",
    "import time; time.sleep(0.2)",
    "import os; os._exit(1)",
    "await rlm('help')",
    "rlm('help').stop()",
    "rlm('help').send('more')",
    "await llm('a word')",
    "background('sleep 0.1')",
    "harness.memory.create('m{mark}', 'a fact')",
)


class RealActors(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.user = User(Path(self.folder.name).resolve())
        self.queue, self.sent, self.orphans, self.marks = [], [], set(), itertools.count()
        self.marked = self.user.workspace / "marks"
        self.marked.touch()
        self.user.play(self.reply)
        self.user("run", "ROOT", "--name", "root")
        self.client = Client(self.user.home)
        self.root = self.client.log.find("root").id

    def reply(self, request):
        if request.purpose != "turn" or "ROOT" not in request.first_text:
            return cell(self.source("pass")) if request.purpose == "turn" and not request.step else say("helped")
        return cell(self.source(self.queue.pop(0))) if self.queue else say("done")

    def source(self, code):
        return f"print('{{mark}}', file=open('marks', 'a'), flush=True)\n{code}".format(mark=next(self.marks))

    def send(self, text, follow_up):
        command = SendPrompt(text, follow_up, session=self.root, environ=self.user.env, project=ProjectSettings())
        self.client.submit(command, Accepted)

    @rule(cells=st.lists(st.sampled_from(CELLS), max_size=3), follow_up=st.booleans())
    def prompt(self, cells, follow_up):
        self.queue += cells
        self.sent.append(f"note{len(self.sent)}")
        self.send(self.sent[-1], follow_up)

    @rule(events=st.integers(1, 40))
    def let_it_work(self, events):
        log, start = self.client.log, self.client.log.last_id()
        until(lambda: log.last_id() >= start + events or log.quiet(self.root))

    @rule()
    def stop(self):
        steering.stop(self.client, self.root)

    @rule(code=st.sampled_from(CELLS), events=st.integers(1, 12), daemon=st.booleans())
    def kill(self, code, events, daemon):
        self.prompt([code], False)
        self.let_it_work(events)
        process = psutil.Process(self.client.connect().pid)
        family = process.children(recursive=True)
        with contextlib.suppress(psutil.NoSuchProcess):
            for victim in [process] if daemon else [kernel for kernel in family if kernel.num_threads() > 1]:
                victim.kill()
        if daemon:
            self.orphans |= set(family)
            until(lambda: self.user.pid not in (None, process.pid))
            self.settle()  # crash after crash with no progress would rightly set the session aside

    def settle(self):
        until(lambda: self.client.log.quiet(self.root))

    def teardown(self):
        with self.folder:
            try:
                self.settle()
                self.prompt(["pass"], False)
                self.settle()
                assert self.client.log.find("root").status == "done" and not self.queue
                shown = " ".join(r.event.text for r in self.client.log.stream(self.root, types=[TextAppended]))
                assert Counter(re.findall(r"note\d+", shown)) == Counter(self.sent)
                assert set(Counter(self.marked.read_text().split()).values()) == {1}
                self.orphans |= set(psutil.Process(self.user.pid).children(recursive=True))
            finally:
                self.user.close()
            assert not survivors(self.orphans)
            self.user.verify()


TestRealActors = RealActors.TestCase
# Real processes do not repeat their timing, so shrinking would only lose the failure.
TestRealActors.settings = settings(
    max_examples=3, stateful_step_count=15, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)


def test_beats_missed_while_the_machine_sleeps_come_as_one(user):
    user("run", "go", "--heartbeat", "1s", "beat", "--name", "s")
    (daemon := psutil.Process(user.pid)).suspend()
    time.sleep(3.5)
    daemon.resume()
    until(lambda: any(event["data"]["missed"] >= 2 for event in user.events("s", "timer_fired")))


def test_a_child_that_ends_while_its_parent_is_busy_is_heard_once(user):
    busy = "rlm('KID')\nwhile [a['status'] for a in agents.list()][1:] != ['done']: await asyncio.sleep(0.02)"
    user.play(by_task(ROOT=steps(f"import asyncio; {busy}", "1", say("done")), KID=steps(say("kid says"))))
    user("run", "ROOT")
    assert user.asked("turn")[-1].all_text.count("kid says") == 1

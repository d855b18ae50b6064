"""A session's deciders, driven with plain values: no actor, log or clock.

story = Story(gates=("make test",))                       # fields of Config
story.prompt("go")                                        # given: the model is being asked
decisions = story.reply("done")                           # when
assert one(decisions, JobStarted).command == "make test"  # then
"""

import itertools

from msgspec.structs import replace

from reprise.actors.deciders.session import advance
from reprise.events.base import Input
from reprise.events.config import Config
from reprise.events.kernel import CellFinished, HostCalled, VariablesSaved
from reprise.events.learning import BriefingReceived
from reprise.events.model import CallGranted, ModelReplied, Usage
from reprise.events.record import Record
from reprise.events.session import ClockTicked, MessageReceived, SessionCreated
from reprise.events.values import Rights
from reprise.events.version import RULES, VERSION
from reprise.projections.session import Session, apply

START = 1_800_000_000.0
USAGE = Usage()


def every(decisions, kind):
    return [decision for decision in decisions if isinstance(decision, kind)]


def one(decisions, kind):
    found = every(decisions, kind)
    assert len(found) == 1, f"expected one {kind.__name__} in {decisions}"
    return found[0]


class Story:
    """Each method gives the session some inputs, and returns the decisions that followed."""

    def __init__(self, parent=None, depth=0, rules=RULES, **config):
        config = Config(**{"model": "claude-test", "rights": Rights("/project"), "cwd": "/project", **config})
        version = "0.2.0" if rules == 1 else VERSION
        created = SessionCreated("s", "/project", "s", config, "system", {}, version, parent, depth, rules=rules)
        self.state = Session("s", created)
        self.now = START
        self.records = []
        self._ids = itertools.count(1)
        self._tickets = itertools.count(1)
        self.when(created)

    def when(self, *events, cause=None):
        """The events alone: nobody answers what the session then asks for."""
        decisions = []
        for event in events:
            record = Record(next(self._ids), "s", self.now, cause, event)
            if isinstance(event, Input):
                records = list(advance(self.state, record, self._ids.__next__))
            else:
                apply(self.state, record)
                records = [record]
            self.records += records
            decisions += [each.event for each in records[1:]]
        return decisions

    def play(self, *events, cause=None):
        """As `when`, and then the refiner gives any briefing, and the ledger grants each planned call."""
        decisions = self.when(*events, cause=cause)
        while True:
            ungranted = [id for id, call in self.state.calls.open.items() if not call.request]
            if self.state.briefing.asking:
                decisions += self.when(BriefingReceived("", 0))
            elif ungranted:
                decisions += self.when(CallGranted(ungranted[0], 1000, Usage()))
            else:
                return decisions

    def prompt(self, text="go", **fields):
        return self.play(MessageReceived("user", text, **fields))

    def replied(self, text="", stop="end_turn", call=None, blocks=(), usage=USAGE, **fields):
        """The reply to a call, by default the main one, as an event that has not been given yet."""
        call = call or self.state.calls.main
        content = list(blocks)
        if text:
            content.insert(0, {"type": "text", "text": text})
        event = ModelReplied(call, self.state.calls.open[call].plan.purpose, content, stop, usage)
        return replace(event, **fields)

    def reply(self, text="", **fields):
        return self.play(self.replied(text, **fields))

    def start_cell(self, code="pass", **fields):
        block = {"type": "tool_use", "id": f"use{len(self.records)}", "name": "ipython", "input": {"code": code}}
        return self.reply(stop="tool_use", blocks=[block], **fields)

    def end_cell(self, output="", status="ok"):
        cell = self.state.kernel.cell
        return self.play(CellFinished(cell, status, output), VariablesSaved(cell), cause=cell)

    def step(self, code="pass", output=""):
        return self.start_cell(code) + self.end_cell(output)

    def call(self, call, **fields):
        """A call from the running cell."""
        return self.play(HostCalled(next(self._tickets), call, **fields), cause=self.state.kernel.cell)

    def wait(self, seconds):
        self.now += seconds
        return self.play(ClockTicked())

    def id_of(self, event):
        return next(record.id for record in self.records if record.event is event)

"""Hypothesis state machines over a simulated world."""

import contextlib
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hypothesis
import trio._core._run
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from reprise.actors.models.scripted import Reply, Request, say
from reprise.events.autonomy import Timer
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit
from reprise.events.views import SessionRow
from reprise.projections.harness import Entry
from reprise.tools.client import sessions, steering, travel
from reprise.tools.testing import strategies
from reprise.tools.testing.outside import does
from reprise.tools.testing.world import World

picks = st.integers(0, 999)


class Agents(RuleBasedStateMachine):
    """Generated agents work and learn under your settings. Subclass it, and add an `@invariant()`."""

    config = ""  # the text of config.toml
    actions = strategies.actions  # what cells do
    edits = strategies.edits()  # what the refiner proposes
    verdicts = strategies.verdicts  # what the reviewer says
    surprises = strategies.odd_replies | strategies.faults

    def __init__(self) -> None:
        super().__init__()
        self.held = contextlib.ExitStack()
        # trio's own hook for Hypothesis: with it, a seed also fixes the order in which actors run.
        trio._core._run._ALLOW_DETERMINISTIC_SCHEDULING = True  # type: ignore[misc]
        hypothesis.register_random(trio._core._run._r)
        self.world = self.held.enter_context(World(self.config))

    def accepted(self, kind: str | None = None) -> list[Entry]:
        return [entry for entry in self.world.harness().entries() if kind in (None, entry.kind)]

    def pick(self, n: int, roots: bool = False) -> SessionRow:
        rows = self.world.log.sessions(roots=roots, abandoned=False)
        return rows[n % len(rows)]

    @initialize()
    def begin(self) -> None:
        self.world.start("a task")

    @rule(data=st.data())
    def respond(self, data: st.DataObject) -> None:
        """What is drawn never depends on the world, so that a failure shrinks even where timing differs."""
        turns = strategies.cells(self.actions) | strategies.cells(self.actions) | strategies.answers
        surprises = st.integers(0, 6).flatmap(lambda n: self.surprises if n == 6 else st.none())
        moves = st.tuples(picks, turns, self.edits, self.verdicts, surprises)
        for n, turn, edits, verdict, surprise in data.draw(st.lists(moves, min_size=1, max_size=10)):
            if not (waits := self.world.outside.waits):
                self.prompt(n, False)
            if waits and (request := (wait := waits[n % len(waits)]).request):
                usual = {"turn": turn, "review": verdict, "refine": strategies.plan(request, edits)}
                self.world.release(wait, surprise or usual.get(request.purpose, say("some text")))
            elif waits:
                self.world.release(wait, n // 7 % 2)

    @rule(n=picks, follow_up=st.booleans())
    def prompt(self, n: int, follow_up: bool) -> None:
        steering.send(self.world, self.pick(n).id, "go on", follow_up)
        self.world.settle()

    def finish(self) -> None:
        """From here on the model only answers. All must then come to rest."""

        def answer(request: Request) -> Reply:
            plain = {
                "refine": {"summary": "", "edits": []},
                "review": {"verdict": "reject", "reason": "the test is over"},
            }
            if request.purpose == "turn" and "goal is still open" in request.last_text:
                return does({"do": "end_goal", "text": "over"})
            return say(json.dumps(plain.get(request.purpose, "done")))

        world = self.world
        world.outside.policy = answer
        while world.outside.waits:
            wait = world.outside.waits[0]
            world.release(wait, answer(wait.request) if wait.request else 0)
        for _ in range(8):
            for row in world.log.sessions(abandoned=False):
                for timer in sessions.timers_of(world.log, row.id):  # they are inputs too
                    steering.cancel_timer(world, row.id, timer)
            world.settle()
            if not (busy := [row.name for row in world.log.sessions() if row.busy]):
                break
            world.settle(100)
        assert not busy, f"{busy} never come to rest"

    def teardown(self) -> None:
        with self.held:
            if sys.exception():  # the run has already failed, or was given up
                return
            self.finish()
            found = self.world.violations()
            assert not found, json.dumps(found, indent=1)


class Everything(Agents):
    """The user joins in with every command, time passes, and the actors crash."""

    config = "context_window = 6000\nrefine.every = 4\nmax_cost = 2"

    @contextlib.contextmanager
    def command(self) -> Iterator[None]:
        """A command may be refused, with a reason. It must not fail in any other way."""
        with contextlib.suppress(RepriseError):
            yield
        self.world.settle()

    def event(self, n: int, row: SessionRow) -> int:
        ids = [record.id for record in self.world.log.tree(row.tree, row.first - 1)]
        return ids[-1 - n % len(ids)]

    @rule(
        folder=st.sampled_from(["project", "other"]),
        goal=st.booleans(),
        flags=st.sampled_from([{}, {"gate": ("test",)}, {"max_steps": 3}]),
    )
    def another_tree(self, folder: str, goal: bool, flags: dict[str, Any]) -> None:
        if len(self.world.log.sessions(roots=True)) < 3:
            self.world.start("another task", folder, goal=goal, flags=flags, detached=goal)

    @rule(n=picks, how=st.sampled_from([steering.compact, steering.refine, steering.stop]))
    def steer(self, n: int, how: Any) -> None:
        with self.command():
            how(self.world, self.pick(n).id)

    @rule(
        n=picks,
        flags=st.sampled_from([{}, {"read_only": True}, {"read_only": False}, {"max_cost": 0.2}, {"max_time": 100}]),
    )
    def resume(self, n: int, flags: dict[str, Any]) -> None:
        with self.command():
            sessions.resume(self.world, self.pick(n, roots=True), sessions.SessionRequest(flags=flags))

    @rule(n=picks, every_s=st.sampled_from([0, 60]))
    def schedule(self, n: int, every_s: float) -> None:
        with self.command():
            steering.add_timer(self.world, self.pick(n).id, Timer("ping", "user", self.world.time + 30, every_s))

    @rule(seconds=st.sampled_from([1, 45, 200, 4000]))
    def time_passes(self, seconds: float) -> None:
        self.world.settle(seconds)

    @rule(
        kind=strategies.kinds,
        name=strategies.names,
        content=st.none() | strategies.contents,
        pinned=st.booleans(),
        user=st.booleans(),
    )
    def edit_harness(self, kind: Any, name: str, content: str | None, pinned: bool, user: bool) -> None:
        project = self.world.harness()
        old = project.harness.stored("" if user else project.id, (kind, name))
        with self.command():
            project.change(
                "by hand",
                [Edit(kind, name, content, "", pinned, "user" if user else "project", old.version if old else 0)],
            )

    @rule(n=picks, how=st.sampled_from(["rollback", "revert", "approve"]))
    def take_back(self, n: int, how: str) -> None:
        project = self.world.harness()
        if changes := project.harness.history(project.id):
            with self.command():
                id = changes[n % len(changes)].id
                project.judge(id, accept=True) if how == "approve" else getattr(project, how)(id)

    @rule(n=picks, back=picks)
    def fork(self, n: int, back: int) -> None:
        row = self.pick(n)

        def origin() -> tuple[object, ...]:
            return list(self.world.log.tree(row.tree)), {
                path: path.read_bytes() for path in Path(row.workspace).iterdir()
            }

        before, crashes = origin(), self.world.crashes
        with self.command():
            travel.fork(
                self.world,
                row,
                self.event(back, row),
                self.world.folder / f"fork{self.world.log.last_id():06}",
                None,
                {},
            )
        assert origin() == before or self.world.crashes > crashes, "the fork altered its origin"

    @rule(n=picks, back=picks)
    def rewind(self, n: int, back: int) -> None:
        row = self.pick(n, roots=True)
        with self.command():
            travel.rewind(self.world, row, self.event(back, row))

    @rule(events=st.integers(0, 30), written=st.booleans())
    def crash(self, events: int, written: bool) -> None:
        self.world.crash_after(events, written)

"""Folding a past in batches takes work in proportion to its length. SQLite's steps are counted, not timed."""

import contextlib
from types import SimpleNamespace

import pytest
import trio

from reprise.actors import ledger, loading
from reprise.events.autonomy import GoalSet
from reprise.events.model import SpendCharged, Usage
from reprise.events.record import Record
from reprise.events.storage.writer import Writer
from reprise.projections.goals import Goal
from support.deciding import Story


async def load_ledger(log):
    await ledger.LedgerActor(SimpleNamespace(log=log), None, "s").load()


async def load_goal(log):
    await loading.load_part(log, "s", Goal())


def steps_to(load, event, count, folder):
    writer = Writer(folder / f"{count}.db")
    steps = []
    with contextlib.closing(writer.log) as log:
        writer.append(Story().records + [Record(id, "s", 0.0, None, event) for id in range(10, 10 + count)])
        log.db.set_progress_handler(lambda: steps.append(1), 100)
        trio.run(load, log)
    return len(steps)


@pytest.mark.parametrize(("load", "event"), [(load_ledger, SpendCharged(Usage())), (load_goal, GoalSet("win"))])
def test_four_times_the_events_take_four_times_the_work(monkeypatch, tmp_path, load, event):
    monkeypatch.setattr(ledger, "BATCH_EVENTS", 10)
    monkeypatch.setattr(loading, "BATCH_EVENTS", 10)
    assert steps_to(load, event, 800, tmp_path) < 5 * steps_to(load, event, 200, tmp_path)

"""Each released format must open whole in this version, and every event of today's must be stored and read back.

A numbered folder has the frozen sample of that format. That of format 1 comes from the simulated world.
"""

import contextlib
import gzip
import json
import runpy
from pathlib import Path

import msgspec
import pytest

from reprise.actors.travel import bundle, event_lines
from reprise.events.base import Event, kinds
from reprise.events.home import Home
from reprise.events.model import ModelRequested
from reprise.events.record import AnyEvent
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import FORMAT
from reprise.events.storage.writer import Writer
from reprise.projections.harness import Harness
from reprise.projections.session import apply, begin
from support.histories import assert_bundle_opens_whole, assert_log_opens_whole
from support.samples import sample_records

HERE = Path(__file__).parent
FROZEN = sorted(HERE.glob("[0-9]*"))


def opened(sample, folder):
    path = folder / "log.db"
    path.write_bytes(gzip.decompress((sample / "log.db.gz").read_bytes()))
    return contextlib.closing(Writer(path).log)


def test_every_earlier_format_has_a_frozen_sample():
    frozen = {int(sample.name) for sample in FROZEN}
    assert frozen >= set(range(1, FORMAT))


@pytest.mark.parametrize("sample", FROZEN, ids=lambda sample: sample.name)
def test_a_frozen_log_opens_whole(sample, tmp_path):
    with opened(sample, tmp_path) as log:
        assert_log_opens_whole(log)


def test_the_story_of_format_1_folds_to_the_same_requests(tmp_path):
    checked = 0
    with opened(HERE / "1", tmp_path) as log:
        assert {row.name for row in log.sessions(roots=True)} == {"imported", "story", "spender", "forked"}
        assert Harness(log.stream("harness")).changes
        for row in log.sessions():
            past = list(lineage(log.archive(row.tree), row.id))
            state = begin(past[0])
            for record in past:
                event = record.event
                if isinstance(event, ModelRequested):
                    plan = state.calls.open[event.call].plan
                    assert state.conversation.digest(event.options, plan.question, plan.fresh) == event.digest
                    checked += 1
                apply(state, record)
    assert checked > 20


def test_the_bundle_of_format_1_opens_whole(tmp_path):
    file = HERE / "1" / "bundle.zip"
    _, records = bundle.read(file, Home(tmp_path))
    assert_bundle_opens_whole(file, records)


def test_every_event_comes_back_from_a_sample_frozen_today(tmp_path):
    freeze = runpy.run_path(str(HERE / "make.py"))["freeze"]
    freeze(tmp_path / "sample")
    with opened(tmp_path / "sample", tmp_path) as log:
        records = list(log.events())
    assert records == sample_records()
    assert {type(record.event) for record in records} == set(kinds(Event))


def test_every_event_comes_back_from_a_line_of_an_export():
    records = [record for record in sample_records() if record.event.tag() != "blanked"]  # no export holds one
    for record, text in zip(records, event_lines.as_lines(records).splitlines(), strict=True):
        line = json.loads(text)
        assert msgspec.convert(line["data"] | {"type": line["type"]}, AnyEvent) == record.event

"""What each stored format holds must open, whole, in this version. The samples come from the simulated world."""

import gzip
import json
import zipfile
from pathlib import Path

import pytest

from reprise.actors.travel import bundle
from reprise.events.base import Event, kinds
from reprise.events.home import Home
from reprise.events.model import ModelRequested
from reprise.events.storage import blobs
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import FORMAT
from reprise.events.storage.writer import Writer
from reprise.projections.harness import Harness
from reprise.projections.session import apply, begin
from support.user import until

FOLDERS = [Path(__file__).parent / str(version) for version in range(1, FORMAT + 1)]


def holds(now, stored):
    """Fields may have been added, but none is lost or changed."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_log_opens_whole_and_its_requests_are_the_same(folder, tmp_path):
    (tmp_path / "log.db").write_bytes(gzip.decompress((folder / "log.db.gz").read_bytes()))
    log = Writer(tmp_path / "log.db").log
    texts = dict(log.db.execute("select digest, text from blobs"))
    stored = dict(log.db.execute("select id, data from events"))
    records = list(log.events())
    assert [record.id for record in records] == list(stored)
    for record in records:
        written = blobs.unpack(blobs.pack(record.event, texts), texts.__getitem__)
        old = json.loads(blobs.unpack(stored[record.id], texts.__getitem__))
        assert holds(json.loads(written), {key: value for key, value in old.items() if value}), record
    if folder == FOLDERS[-1]:
        assert {type(record.event) for record in records} == set(kinds(Event))
    assert {row.name for row in log.sessions(roots=True)} == {"imported", "story", "spender", "forked"}
    assert Harness(log.stream("harness")).changes
    checked = 0
    for row in log.sessions():
        past = list(lineage(log.archive(row.tree), row.id))
        state = begin(past[0])
        for record in past:
            if isinstance(event := record.event, ModelRequested):
                plan, checked = state.calls.open[event.call].plan, checked + 1
                assert state.conversation.digest(event.options, plan.question, plan.fresh) == event.digest
            apply(state, record)
    assert checked > 20


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
def test_a_bundle_opens_whole_and_forks(folder, user, tmp_path):
    lines = [json.loads(line) for line in zipfile.ZipFile(folder / "bundle.zip").read("events.jsonl").splitlines()]
    _, records = bundle.read(folder / "bundle.zip", Home(tmp_path))
    assert holds(json.loads(json.dumps([record.as_json() for record in records])), lines)
    user.env["REPRISE_HOME"] = str(user.folder / "other")  # an old run need not replay under today's deciders
    try:
        user("import", folder / "bundle.zip")
        user("fork", "story", "--into", "../fork", "--name", "f")
        assert (user.folder / "fork" / "f").read_text() == "one"
        user("send", "f", "hello there")
        assert "hello there" in until(lambda: user.api.requests)[0].last_text
    finally:
        user("shutdown")

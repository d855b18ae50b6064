"""The homes and bundles that released versions wrote, with a scripted model. tests/formats/record.py makes them."""

import contextlib
import json
import sqlite3
import tarfile
import zipfile
from pathlib import Path

from reprise.events.home import Home
from reprise.events.storage import blobs

RELEASES = sorted((Path(__file__).parents[1] / "formats" / "releases").iterdir())
STAGE = "/tmp/reprise-history/stage"  # where they were recorded


def unpack(release, folder):
    """Put the release's home in folder/home, and each workspace in folder/work. The log is as it was recorded."""
    with tarfile.open(release / "home.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return Home(folder / "home")


def move_in(release, folder):
    """As `unpack`, and the sessions work in the unpacked workspaces.

    Only fields that are paths change. What the model was told stays, and so every request is still the same.
    """
    home = unpack(release, folder)
    execute(home, "update events set data = replace(data, ?, ?)", f'"{STAGE}/work/', f'"{folder}/work/')
    execute(home, "update sessions set workspace = replace(workspace, ?, ?)", STAGE, str(folder))
    return home


def execute(home, statement, *values):
    """Change a log behind Reprise's back. Returns the number of rows."""
    with contextlib.closing(sqlite3.connect(home.log)) as db, db:
        return db.execute(statement, values).rowcount


def holds(now, stored):
    """Whether a value in JSON has all of the stored one. Fields may have been added, but none is lost or changed."""
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


def assert_log_opens_whole(log):
    texts = dict(log.db.execute("select digest, text from blobs"))
    rows = dict(log.db.execute("select id, data from events"))
    records = list(log.events())
    assert [record.id for record in records] == list(rows)
    for record in records:
        now = json.loads(blobs.unpack(blobs.pack(record.event, texts), texts.__getitem__))
        stored = json.loads(blobs.unpack(rows[record.id], texts.__getitem__))
        said = {key: value for key, value in stored.items() if value}  # a default is not written
        assert holds(now, said), record


def assert_bundle_opens_whole(file, records):
    with zipfile.ZipFile(file) as archive:
        stored = [json.loads(line) for line in archive.read("events.jsonl").splitlines()]
    now = json.loads(json.dumps([record.as_json() for record in records]))
    assert len(now) == len(stored)
    for ours, theirs in zip(now, stored, strict=True):
        assert holds(ours, theirs), theirs

"""A tree in one file, to replay and fork on another machine. A bundle is a stranger's data: nothing in it is run."""

import contextlib
import itertools
import json
import mmap
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import msgspec
from markupsafe import escape

from reprise.events import harness, receipts
from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Blanked, Home, ProjectTrusted
from reprise.events.kernel import FilesSaved
from reprise.events.record import AnyEvent, Record
from reprise.events.session import SessionCreated, SessionRemoved, TreeImported
from reprise.events.storage.lineage import lineage, spans
from reprise.events.storage.log import FORMAT, DatabaseError, Log
from reprise.events.storage.references import StoreReferences
from reprise.events.version import VERSION
from reprise.kernel_bridge.files import objects
from reprise.kernel_bridge.files.checkpoints import Checkpoints
from reprise.projections.harness import Harness, Viewpoint
from reprise.projections.session import fold

MAX_EVENT_ID, MAX_TIME = 2**40, 2**35
MAX_EVENTS_BYTES, MAX_BYTES = 4 << 30, 100 << 30
STREAM_NAME = re.compile(f"[0-9a-f]{{12}}|{harness.STREAM}")
RECEIPTS = receipts.CommandAccepted | receipts.StagingOpened | receipts.PlacementPromised | receipts.StagingClosed
BROKEN = zipfile.BadZipFile, zlib.error, msgspec.DecodeError, KeyError, TypeError, ValueError, EOFError, RuntimeError


class Line(msgspec.Struct):
    id: int
    session: str
    type: str
    time: float
    cause: int | None
    data: dict[str, Any]


def records_of(log: Log, tree: str) -> list[Record]:
    """The tree, the past that it was forked from, and its own H: not the project's whole history."""
    rows, found = log.sessions(tree=tree), dict[int, Record]()
    for span in (span for row in rows for span in spans(log, row.id, rewinds=False)):
        found |= {record.id: record for record in span.log.stream(span.session, upto=span.upto)}
    stream = list(log.stream(harness.STREAM))
    whole = Harness(stream)
    own = {change.id for change in whole.by_tree.get(tree, [])}
    for record in stream:
        if getattr(record.event, "tree", None) == tree or getattr(record.event, "change", None) in own:
            found[record.id] = record
    if tree not in whole.forks and (view := whole.view(Viewpoint(rows[0].project), rows[0].first)):
        start = harness.HarnessForked(tree, tuple(entry.as_edit() for entry in view.values()))
        found[rows[0].first - 1] = Record(rows[0].first - 1, harness.STREAM, found[rows[0].first].time, None, start)
    return [found[id] for id in sorted(found)]


def as_lines(records: Iterable[Record]) -> bytes:
    return msgspec.json.Encoder().encode_lines([record.as_json() for record in records])


def refuse_secrets(what: str, data: bytes | mmap.mmap, secrets: Mapping[str, str]) -> None:
    for name, value in secrets.items():
        spellings = {value, str(escape(value)), json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}
        if any(data.find(spelling.encode()) >= 0 for spelling in spellings):
            raise RepriseError(f"{what} holds the value of {name}, so nothing was exported")


def write(home: Home, log: Log, tree: str, file: Path, secrets: Mapping[str, str]) -> list[str]:
    """Returns what the bundle holds besides events."""
    store, checkpoints = home.store(tree), Checkpoints(home.checkpoints)
    saves = (r.event for r in log.tree(tree, types=[FilesSaved]) if isinstance(r.event, FilesSaved))
    trees = [id for id in dict.fromkeys(saved.checkpoint for saved in saves) if id and checkpoints.has(id)]
    steps = (checkpoints.changes(old, new) for old, new in itertools.pairwise(["", *trees]))
    files = [(after.id, f"file {path}") for step in steps for path, (_, after) in step.items() if after]
    blobs = dict(files)
    values = {
        store.path(id): label for id, label in StoreReferences.of(log, tree).labels.items() if store.path(id).exists()
    }
    refuse_secrets("an event", lines := as_lines(records_of(log, tree)), secrets)
    if secrets and blobs:
        for label, data in zip(blobs.values(), objects.contents(checkpoints.folder, list(blobs)), strict=True):
            refuse_secrets(label, data, secrets)
    with tempfile.TemporaryDirectory(dir=file.parent) as staging:
        with zipfile.ZipFile(draft := Path(staging, "bundle"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bundle:
            bundle.writestr("manifest.json", msgspec.json.encode({"format": FORMAT, "version": VERSION}))
            bundle.writestr("events.jsonl", lines)
            for path, label in values.items():
                with path.open("rb") as source:
                    if path.stat().st_size:  # an empty file cannot be mapped
                        refuse_secrets(label, mmap.mmap(source.fileno(), 0, access=mmap.ACCESS_READ), secrets)
                bundle.write(path, f"store/{path.name}")
            checkpoints.pack(trees, pack := Path(staging, "pack"))
            bundle.write(pack, "files.pack", zipfile.ZIP_STORED)
        draft.replace(file)
    return sorted({label for _, label in [*files, *values.items()]})


def _parse(source: IO[bytes], name: Path) -> tuple[str, list[Record]]:
    records: list[Record] = []
    for number, text in enumerate(source, 1):
        if not (text := text.removeprefix(b"\xef\xbb\xbf").strip()):
            continue
        try:
            line = msgspec.json.decode(text, type=Line)
            event = msgspec.convert({**line.data, "type": line.type}, AnyEvent)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise UsageError(f"{name}, event line {number}: {error}") from None
        ordered = (records[-1].id if records else 0) < line.id < MAX_EVENT_ID and 0 <= (line.cause or 0) < line.id
        if not (ordered and 0 <= line.time < MAX_TIME and STREAM_NAME.fullmatch(line.session)):
            raise UsageError(f"{name}, event line {number}: its id, time, cause or session is out of place")
        if isinstance(event, TreeImported | SessionRemoved | ProjectTrusted | Blanked | RECEIPTS):
            raise UsageError(f"{name}, event line {number}: {line.type} has no place in an export")
        records.append(Record(line.id, line.session, line.time, line.cause, event))
    created = [(r.session, r.event) for r in records if isinstance(r.event, SessionCreated)]
    roots = [session for session, event in created if event.tree == session and not event.parent]
    streams = {record.session for record in records} - {harness.STREAM}
    if not roots or sorted(session for session, _ in created) != sorted(streams):
        raise UsageError(f"{name} does not hold a whole session")
    return roots[-1], records


def read(file: Path, home: Home | None) -> tuple[str, list[Record]]:
    """The tree and its events, from a bundle or from JSON Lines. With a home, its files and values go into the stores."""
    if not file.is_file():
        raise UsageError(f"there is no file {file}")
    if not zipfile.is_zipfile(file):
        with file.open("rb") as lines:
            if lines.peek(2).startswith(b"PK"):
                raise UsageError(f"{file} is a bundle that was cut short")
            return _parse(lines, file)
    try:
        with zipfile.ZipFile(file) as bundle:
            text_bytes = max(bundle.getinfo(name).file_size for name in ("manifest.json", "events.jsonl"))
            if text_bytes > MAX_EVENTS_BYTES or sum(item.file_size for item in bundle.infolist()) > MAX_BYTES:
                raise UsageError(
                    f"{file} is over {MAX_BYTES >> 30} GB, or has over {MAX_EVENTS_BYTES >> 30} GB of events"
                )
            if msgspec.json.decode(bundle.read("manifest.json"))["format"] > FORMAT:
                raise RepriseError(f"{file} was written by a newer Reprise: upgrade Reprise")
            with bundle.open("events.jsonl") as events:
                tree, records = _parse(events, file)
            if home:
                _unpack(bundle, home, tree)
            return tree, records
    except BROKEN as error:
        raise UsageError(f"{file} is not a whole bundle: {error}") from None


def unpack(file: Path, home: Home, tree: str) -> None:
    """Put a bundle's files and values into a home's stores. JSON Lines have none."""
    if not zipfile.is_zipfile(file):
        return
    try:
        with zipfile.ZipFile(file) as bundle:
            _unpack(bundle, home, tree)
    except BROKEN as error:
        raise UsageError(f"{file} is not a whole bundle: {error}") from None
    except OSError as error:
        raise RepriseError(f"nothing was imported: {error}") from None


def _unpack(bundle: zipfile.ZipFile, home: Home, tree: str) -> None:
    """No name in the archive is used as a path: each value is stored under the digest of its own bytes."""
    for name in bundle.namelist():
        if name.startswith("store/"):
            with bundle.open(name) as value:
                home.store(tree).put(iter(lambda: value.read(1 << 20), b""))
    with bundle.open("files.pack") as source, tempfile.NamedTemporaryFile(dir=home.folder) as pack:
        shutil.copyfileobj(source, pack)
        pack.flush()
        Checkpoints(home.checkpoints).unpack(Path(pack.name))


@contextlib.contextmanager
def opened(file: Path, stores: bool) -> Iterator[tuple[Home, Log, str]]:
    """A bundle as a temporary home of its own."""
    with tempfile.TemporaryDirectory(prefix="reprise-bundle-") as folder:
        home = Home(Path(folder).resolve())
        tree, records = read(file, home if stores else None)
        with _as_log(file, home, records) as log:
            yield home, log, tree


@contextlib.contextmanager
def _as_log(file: Path, home: Home, records: list[Record]) -> Iterator[Log]:
    from reprise.events.storage.writer import Writer

    writer = Writer(home.log)
    with contextlib.closing(writer.log):
        with _damage(file):
            writer.append(records)
        yield writer.log


def read_checked(file: Path) -> tuple[str, list[Record]]:
    """As `read`, after folding the events in a log of their own: what cannot be folded would spoil a home."""
    tree, records = read(file, None)
    with (
        tempfile.TemporaryDirectory(prefix="reprise-bundle-") as folder,
        _as_log(file, Home(Path(folder).resolve()), records) as log,
        _damage(file),
    ):
        StoreReferences.of(log, tree)
        records_of(log, tree)
        for row in log.sessions(tree=tree):
            fold(lineage(log, row.id))
    return tree, records


@contextlib.contextmanager
def _damage(file: Path) -> Iterator[None]:
    try:
        yield
    except (LookupError, AssertionError, ValueError, OverflowError, DatabaseError) as error:
        raise UsageError(f"{file} is damaged: its events do not fit together ({error!r})") from None

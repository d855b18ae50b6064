"""An agent tree as one page: who worked when, what it cost, what was learned, and all that was said."""

from bisect import bisect_left
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from reprise.events.harness import STREAM
from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.learning import ChangeReported
from reprise.events.model import ModelReplied
from reprise.events.record import Record
from reprise.events.session import (
    ChildAnswered,
    ChildSpawned,
    ConfigChanged,
    MessageReceived,
    SessionCreated,
    SessionRewound,
    TurnEnded,
)
from reprise.events.storage.lineage import spans
from reprise.events.storage.log import Log
from reprise.events.values import Image
from reprise.events.views import SessionRow, nested
from reprise.projections import briefing
from reprise.projections.harness import Harness
from reprise.tools.progress import describe
from reprise.tools.report import page
from reprise.tools.report.timeline import Timeline


class Entry(NamedTuple):
    label: str
    text: str
    look: str = "note"
    link: str = ""
    note: str = ""
    thinking: str = ""
    images: tuple[Image, ...] = ()


def _entry(record: Record) -> Entry | None:
    match event := record.event:
        case SessionCreated():
            return Entry("context", event.context.preview) if event.context else None
        case MessageReceived():
            look = "user" if event.sender in ("user", "parent") else "said"
            return Entry(event.name or event.sender, event.text, look)
        case ModelReplied(purpose="turn" | "llm"):
            thinking = "\n".join(block.get("thinking", "") for block in event.blocks).strip()
            label = "agent" if event.purpose == "turn" else "llm()"
            return Entry(label, event.text, "said", thinking=thinking) if event.text or thinking else None
        case CellStarted():
            return Entry("cell" if event.tool_use else "user's cell", event.code, "code")
        case CellFinished():
            label, look = ("output", "output") if event.status == "ok" else (event.status, "output bad")
            text = event.output.rstrip() or ("" if event.note or event.images else "(no output)")
            return Entry(label, text, look, note=event.note, images=event.images)
        case ChildSpawned():
            return Entry("started", f"{event.name}: {event.task}", link=f"s{event.id}")
        case ChildAnswered():
            return Entry(event.name + f" ({event.status})" * (event.status != "done"), event.text, "said")
        case ChangeReported():
            return Entry("harness", event.report or f"change {event.change} {event.status}", link=f"c{event.change}")
        case SessionRewound():
            return Entry("rewind", f"back to event {event.to}")
        case TurnEnded():
            return None if event.status == "done" else Entry(event.status, event.text, "note bad")
    return Entry("", text) if (text := describe(record, None)) else None


def _transcript(log: Log, row: SessionRow, cited: set[int]) -> Iterator[tuple[int, Entry, str]]:
    """Each event's id, what to show of it, and whether it came from a fork's origin or was undone."""
    live = spans(log, row.id)
    starts = [span.after for span in live]
    for span in spans(log, row.id, rewinds=False):
        for record in span.log.stream(span.session, upto=span.upto):
            kept = row.status != "abandoned" and record.id <= live[bisect_left(starts, record.id) - 1].upto
            own = record.session == row.id
            entry = _entry(record) or (Entry("", record.event.tag()) if record.id in cited else None)
            if entry and (kept or own):
                yield record.id, entry, "rewound" if not kept else "" if own else "before the fork"


def _changes(log: Log, tree: str) -> Iterator[dict[str, Any]]:
    harness = Harness(log.stream(STREAM))
    for change in harness.by_tree.get(tree, []):
        # An export has the H that the tree saw, but not the project's, which an accepted change is compared with.
        steps = harness.steps(replace(change, status="proposed") if log.imported else change)
        gone = change.status == "accepted" and all(harness.stored(change.project, s.key) != s.after for s in steps)
        evidence = sorted({id for step in steps for id in step.evidence})
        yield {"change": change, "diff": briefing.diff(steps).split("\n"), "evidence": evidence, "gone": gone}


def report(log: Log, tree: str) -> bytes:
    rows, changes = log.sessions(tree=tree), list(_changes(log, tree))
    cited = {id for item in changes for id in item["evidence"]}
    transcripts = {row.id: list(_transcript(log, row, cited)) for row in rows}
    # A link's target, and the anchor that stands for it. A fork's children have new ids.
    anchors = {f"s{span.session}": f"s{row.id}" for row in rows for span in spans(log, row.id)}
    anchors |= {(key := f"c{item['change'].id}"): key for item in changes}
    anchors |= {f"e{id}": f"e{id}" for entries in transcripts.values() for id, _, _ in entries}
    timeline = Timeline(log.tree(tree))
    setups = [r.event for r in log.tree(tree, types=[SessionCreated, ConfigChanged])]
    configs = [event.config for event in setups if isinstance(event, SessionCreated | ConfigChanged)]
    return page.render(
        "run.html",
        root=log.session(tree),
        rows=rows,
        agents=list(nested(rows)),
        began=datetime.fromtimestamp(log.get(rows[0].first).time, UTC),
        origin=getattr(setups[0], "origin", None),
        imported=log.imported,
        # A script's path is the author's own business.
        models=dict.fromkeys("a scripted model, not a real one" if c.script else c.model for c in configs),
        unsandboxed=any(config.rights.sandbox == "off" for config in configs),
        timeline=timeline,
        plots=timeline.plots(rows),
        changes=changes,
        transcripts=transcripts,
        anchors=anchors,
    )

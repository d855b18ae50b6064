"""Replay: the deciders run again on the recorded inputs, with no model, kernel or side effect."""

import difflib
import json
from dataclasses import dataclass

import msgspec

from reprise.actors.deciders.session import advance
from reprise.events.base import Decision, Event, Input
from reprise.events.log import END, Log
from reprise.events.record import Record
from reprise.events.session import SessionCreated
from reprise.events.version import VERSION
from reprise.projections.session import Session, apply, begin


@dataclass(frozen=True)
class Divergence:
    event: int
    session: str
    diff: str

    def __str__(self) -> str:
        return f"diverged at event {self.event} of session {self.session}:\n{self.diff}"


@dataclass(frozen=True)
class Replay:
    sessions: int
    events: int
    divergence: Divergence | None
    recorded_by: str  # the other versions that recorded it, if any

    @property
    def ok(self) -> bool:
        return self.divergence is None


def _diverged(record: Record, recorded: Event | None, replayed: Event | None) -> Divergence:
    def lines(event: Event | None) -> list[str]:
        text = json.dumps(msgspec.to_builtins(event), indent=1, ensure_ascii=False) if event else "(no decision)"
        return text.replace("\\n", "\\n\n").splitlines()

    diff = difflib.unified_diff(lines(recorded), lines(replayed), "recorded", "replayed", lineterm="")
    return Divergence(record.id, record.session, "\n".join(diff))


def check(records: list[Record]) -> Divergence | None:
    """One session's stream. Its decisions must be exactly those that its inputs lead to."""
    state: Session = begin(records[0])
    position = 0

    def next_id() -> int:
        return records[position].id if position < len(records) else END

    while position < len(records):
        record = records[position]
        if isinstance(record.event, Decision):
            return _diverged(record, record.event, None)
        try:
            if not isinstance(record.event, Input):
                apply(state, record)
                position += 1
                continue
            for replayed in advance(state, record, next_id):
                recorded = records[position] if position < len(records) else None
                if replayed is not recorded and replayed != recorded:
                    decided = recorded if recorded and isinstance(recorded.event, Decision) else None
                    return _diverged(decided or record, decided.event if decided else None, replayed.event)
                position += 1
        except (LookupError, AssertionError) as error:
            return Divergence(
                record.id, record.session, f"{record.event.tag()} cannot happen in this state ({error!r})"
            )
    return None


def replay_tree(log: Log, tree: str) -> Replay:
    rows, events, found, versions = log.sessions("tree = ?", tree), 0, [], set()
    for row in rows:
        records = list(log.stream(row.id))
        events += len(records)
        found.append(check(records))
        if isinstance(created := records[0].event, SessionCreated):
            versions.add(created.version)
    first = min(filter(None, found), key=lambda divergence: divergence.event, default=None)
    return Replay(len(rows), events, first, ", ".join(sorted(versions - {VERSION})))

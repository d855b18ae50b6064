"""Replay: the deciders run again on the recorded inputs, with no model, kernel or side effect."""

import difflib
import json
from dataclasses import dataclass, replace

import msgspec

from reprise.actors.deciders.session import advance
from reprise.events.base import Decision, Event, Input
from reprise.events.record import Record
from reprise.events.session import SessionCreated, SessionRewound
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import END, Log
from reprise.events.version import VERSION
from reprise.projections.session import apply, begin, fold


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


def check(log: Log, records: list[Record]) -> Divergence | None:
    """One session's stream. Its decisions must be exactly those that its inputs lead to."""
    if not isinstance(created := records[0].event, SessionCreated):
        return Divergence(records[0].id, records[0].session, "the session does not start with session_created")
    origin = created.origin
    past = origin and fold(lineage(log.archive(origin.archive), origin.session, upto=origin.at))
    state, position = past or begin(records[0]), 0

    def next_id() -> int:
        return records[position].id if position < len(records) else END

    while position < len(records):
        record = records[position]
        if isinstance(record.event, Decision):
            return _diverged(record, record.event, None)
        try:
            if isinstance(record.event, SessionRewound):
                state = fold(lineage(log, record.session, upto=record.id)) or state
            if not isinstance(record.event, Input) or (past and position == 0):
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
            return Divergence(record.id, record.session, f"{record.event.tag()} cannot happen here ({error!r})")
    return None


def replay_tree(log: Log, tree: str, upto: int = END) -> Replay:
    """Divergences carry the ids that `log` shows. One after `upto` is not reported."""
    log = log.archive(tree)
    rows, events, found, versions = log.sessions(tree=tree), 0, [], set()
    for row in rows:
        records = list(log.stream(row.id))
        events += len(records)
        if (divergence := check(log, records)) and divergence.event + log.offset <= upto:
            found.append(replace(divergence, event=divergence.event + log.offset))
        if isinstance(created := records[0].event, SessionCreated):
            versions.add(created.version)
    first = min(found, key=lambda divergence: divergence.event, default=None)
    return Replay(len(rows), events, first, ", ".join(sorted(versions - {VERSION})))

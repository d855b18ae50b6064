"""A home with a long history, made far quicker than by running its sessions."""

import contextlib

from msgspec.structs import replace

from reprise.events import harness
from reprise.events.record import Record
from reprise.events.session import SessionCreated
from reprise.events.storage.writer import Writer
from reprise.tools.bench.policies import counting
from reprise.tools.bench.rig import Rig

EVENTS = 1_000_000
CHANGES = 10_000
ENTRIES = 2000  # of H, each changed several times


def large_home(rig: Rig, events: int = EVENTS, changes: int = CHANGES) -> list[int]:
    """Fill the rig's log, and return the ids of its changes to H, which are spread evenly over it.

    The sessions are copies of one real run. The ids inside their events are not moved, so they list but do not replay.
    """
    rig.server.play(counting(100), delay_s=0)
    rig.call("run", "go")
    rig.stop()
    writer = Writer(rig.home.log)
    made: list[int] = []
    with contextlib.closing(writer.log) as log:
        (session,) = log.sessions()
        original = list(log.stream(session.id))
        last_id = log.last_id()
        while last_id < events or len(made) < changes:
            batch = _copy(original, after=last_id)
            last_id = batch[-1].id
            while len(made) < changes * min(1, last_id / events):
                last_id += 1
                change = _next_change(session.project, last_id, made)
                batch.append(Record(last_id, harness.STREAM, original[-1].time, None, change))
                made.append(last_id)
            writer.append(batch)
    return made


def _copy(original: list[Record], after: int) -> list[Record]:
    """Returns the records of a session as those of a new tree, with ids that follow `after`."""
    tree = f"{after:012x}"
    shift = after + 1 - original[0].id
    copies = []
    for record in original:
        event = record.event
        if isinstance(event, SessionCreated):
            event = replace(event, name=f"copy-{after}", tree=tree)
        cause = record.cause
        if cause is not None:
            cause += shift
        copies.append(Record(record.id + shift, tree, record.time, cause, event))
    return copies


def _next_change(project: str, id: int, earlier: list[int]) -> harness.HarnessChanged:
    """Returns a change to the entry whose turn it is. `earlier` has the ids of the changes so far."""
    name = f"fact-{len(earlier) % ENTRIES}"
    version = 0
    if len(earlier) >= ENTRIES:
        version = earlier[-ENTRIES]
    edit = harness.Edit("memory", name, f"Learned at event {id}. " * 8, base=version)
    return harness.HarnessChanged(project, f"update {name}", (edit,))

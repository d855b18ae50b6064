from collections.abc import Iterator

from reprise.events import harness as events
from reprise.events.kernel import HostRead
from reprise.events.learning import BriefingReceived
from reprise.events.session import SessionCreated
from reprise.events.storage.log import Log
from reprise.projections.briefing import line
from reprise.projections.harness import USER, Harness, written
from reprise.tools.invariants.walk import native


def agents_stay_behind_the_gate(log: Log) -> Iterator[str]:
    """No agent changes the base prompt or a pinned entry, and no tree sees another's change before it is accepted."""
    harness = Harness(log.stream(events.STREAM))
    for change in harness.changes.values():
        for _, edit in change.edits if change.session and change.status == "accepted" else ():
            before = (
                harness.stored(owner, (edit.kind, edit.name), change.settled - 1) for owner in (change.project, USER)
            )
            if edit.pinned or edit.scope == "user" or any(entry and entry.pinned for entry in before):
                yield f"change {change.id}, by an agent, touched the pinned or user {edit.kind} {edit.name}"
    # Each text that was written into H, with when everyone could see it and the trees that could before that.
    public, trees = dict[str, int](), dict[str, set[str]]()
    for change in harness.changes.values():
        for version, edit in change.edits:
            if entry := written(version, edit):
                trees.setdefault(text := line(entry), set()).add(change.tree)
                if change.status == "accepted":
                    public[text] = min(change.settled, public.get(text, change.settled))
    for row in native(log):
        own = {line(entry) for entry in harness.forks.get(row.tree, {}).values()}
        foreign = [text for text, owners in trees.items() if row.tree not in owners and text not in own]
        for record in log.stream(row.id, types=[SessionCreated, BriefingReceived, HostRead]):
            match event := record.event:
                case SessionCreated(parent=str(parent)):
                    above = next(log.stream(parent, types=[SessionCreated])).event
                    if isinstance(above, SessionCreated) and (above.system, above.tool) != (event.system, event.tool):
                        yield f"{row.name} has another base prompt than its parent"
                case SessionCreated() if event.config.frozen_harness:
                    break
                case BriefingReceived() if event.text:
                    hidden = (text for text in foreign if public.get(text, record.id) >= record.id)
                    yield from (
                        f"event {record.id} shows {text!r} before it is accepted"
                        for text in hidden
                        if f"{text[2:]}\n" in f"{event.text}\n"
                    )
                case HostRead(name="read_harness", value=list(found)):
                    for item in (item for item in found if item["content"] and row.tree not in harness.forks):
                        entry = written(
                            0,
                            events.Edit(
                                item["kind"], item["name"], item["content"], item["description"], item["pinned"]
                            ),
                        )
                        if entry and (text := line(entry)) in foreign and public.get(text, record.id) >= record.id:
                            yield f"event {record.id} reads {text!r} before it is accepted"

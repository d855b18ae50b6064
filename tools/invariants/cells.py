from collections import Counter
from collections.abc import Iterator

from reprise.events.kernel import CellFinished, CellSkipped, CellStarted
from reprise.events.model import ModelFailed, ModelReplied, ModelRequested
from reprise.events.session import TurnEnded
from reprise.events.storage import queries
from reprise.events.storage.log import Log
from reprise.projections.conversation import usable
from reprise.tools.invariants.walk import branches, native


def one_result_a_call(log: Log) -> Iterator[str]:
    """Each tool call has one result, no cell starts twice, and no outcome is logged before the event that began it."""
    for id in queries.events_before_their_causes(log):
        yield f"event {id} comes before its cause"
    for row in native(log):
        starts = Counter(
            r.event.tool_use for r in log.stream(row.id, types=[CellStarted]) if isinstance(r.event, CellStarted)
        )
        yield from (
            f"tool call {call} of {row.name} ran {count} times" for call, count in starts.items() if call and count > 1
        )
        for records in branches(log, row.id):
            owed, cells, sent = set[str](), dict[int, str](), set[int]()
            for record in records:
                match event := record.event:
                    case ModelRequested() | TurnEnded() if owed and getattr(event, "purpose", "turn") == "turn":
                        yield f"at event {record.id}, the tool calls {sorted(owed)} have no result"
                    case ModelRequested():
                        sent.add(event.call)
                    case ModelReplied() | ModelFailed():
                        if event.call not in sent:
                            yield f"event {record.id} ends a call that was not on the wire"
                        sent.discard(event.call)
                        if isinstance(event, ModelReplied) and event.purpose == "turn":
                            owed |= {block["id"] for block in usable(event) if block["type"] == "tool_use"}
                    case CellStarted():
                        cells[record.id] = event.tool_use or f"the user's {record.id}"
                        owed |= set() if event.tool_use else {cells[record.id]}
                    case CellFinished() | CellSkipped():
                        call = event.tool_use if isinstance(event, CellSkipped) else cells.pop(event.cell, "")
                        if call not in owed:
                            yield f"event {record.id} is a result that no tool call is owed"
                        owed.discard(call)

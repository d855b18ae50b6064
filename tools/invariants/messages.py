from collections import Counter
from collections.abc import Iterable, Iterator

from reprise.events.kernel import CellFinished, HostAnswered
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    ChildAnswered,
    Letter,
    MessageReceived,
    MessageSent,
    SessionSetAside,
    StopRequested,
    TextAppended,
)
from reprise.events.storage import queries
from reprise.events.storage.log import Log
from reprise.tools.invariants.walk import branches, native


def messages_arrive_once(log: Log) -> Iterator[str]:
    """A message arrives once, in its sender's order, and reaches the model once. So does each end of a child."""
    rows, pending = {row.id: row for row in native(log)}, set(queries.outbox(log))
    sent = {r.id: (r.session, r.event.to) for r in log.events(types=[MessageSent]) if isinstance(r.event, MessageSent)}
    arrivals, latest = Counter[int | str](), dict[tuple[str, str], int]()
    for record in log.events(types=Letter.__args__):
        if record.session in rows and (mark := getattr(record.event, "key", "") or record.cause):
            arrivals[mark] += 1
            if isinstance(mark, int) and mark in sent:
                if mark < latest.get(sent[mark], 0):
                    yield f"message {mark} arrived after a later one from the same sender"
                latest[sent[mark]] = mark
    yield from (f"message {mark} arrived {count} times" for mark, count in arrivals.items() if count > 1)
    for id, (sender, to) in sent.items():
        if {sender, to} <= rows.keys() and not (
            arrivals[id] or id in pending or rows[to].status == "abandoned" or log.last(to, SessionSetAside)
        ):
            yield f"message {id} was lost"
    for row in rows.values():
        for records in branches(log, row.id):
            yield from _repeated_answers(records)
            arrived, unheard, again, in_cell, stopped = set[int](), set[int](), set[int](), set[int](), False
            for record in records:
                match event := record.event:
                    case ChildAnswered() | MessageReceived():
                        arrived.add(record.id)
                        unheard.add(record.id)
                    case HostAnswered(collected=id) if id in unheard:
                        unheard.remove(id)
                        in_cell.add(id)
                    case CellFinished():  # an answer that a cell collected before it failed may be shown after all
                        again, in_cell = again if event.status == "ok" else again | in_cell, set()
                    case StopRequested() | BranchStarted():
                        stopped = True
                    case TextAppended():
                        told = arrived & {*event.delivered}
                        yield from (
                            f"event {record.id} shows message {id} again" for id in told - unheard - again - in_cell
                        )
                        unheard, again, in_cell, stopped = unheard - told, again - told, in_cell - told, False
        if row.status == "done" and not stopped:
            yield from (f"{row.name} is done, and has not heard message {id}" for id in unheard)


def _repeated_answers(records: Iterable[Record]) -> Iterator[str]:
    answered = False
    for record in records:
        match record.event:
            case TextAppended() | MessageReceived(sender="parent"):
                answered = False
            case MessageSent(body=ChildAnswered(upto=upto)):
                if answered:
                    yield f"event {record.id} reports an end that the parent has heard of"
                answered = bool(upto)

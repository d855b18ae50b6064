"""A session's events, and the state at each: its cell, the request before it, the files and H."""

import json
from typing import TYPE_CHECKING, Any, NamedTuple

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.model import ModelRequested
from reprise.events.record import Record
from reprise.events.storage.lineage import spans
from reprise.events.storage.log import END
from reprise.events.views import SessionRow
from reprise.tools.client.connection import Client
from reprise.tools.client.harness import Entry

if TYPE_CHECKING:
    from reprise.actors.travel.moments import Moment

LATEST = END  # in place of an event's id


class TimelineEvent(NamedTuple):
    record: Record
    abandoned: bool  # a rewind has left it behind


class Extent(NamedTuple):
    """A cell's start and end. For any other event, and for a cell that has not ended, both are the same."""

    start: Record
    end: Record


class FileChanges(NamedTuple):
    """Each is a patch, or "" if nothing changed."""

    in_step: str
    before: str  # since the session began


class RequestMessage(NamedTuple):
    role: str
    texts: list[str]  # a block with no text, such as an image, is its type in brackets


class RequestView(NamedTuple):
    event: int
    total: int  # how many messages it has
    newest: list[RequestMessage]  # newest first


def events_around(client: Client, row: SessionRow, centre: int, reach: int) -> list[TimelineEvent]:
    """Return up to `reach` of a session's events on each side of `centre`, oldest first."""
    log = client.log
    before = log.latest(row.id, reach, upto=centre)
    after = log.earliest(row.id, reach, centre)
    kept = spans(log, row.id, rewinds=not row.imported)
    events = []
    for record in [*reversed(before), *after]:
        on_branch = any(span.after < record.id <= span.upto for span in kept)
        events.append(TimelineEvent(record, abandoned=not on_branch))
    return events


def extent_of(client: Client, event: int) -> Extent:
    log = client.log
    record = log.get(event)
    if not isinstance(record.event, CellStarted | CellFinished):
        return Extent(record, record)
    start = log.last(record.session, CellStarted, upto=record.id) or record
    ends = log.earliest(record.session, 1, start.id, [CellFinished])
    if not ends:
        return Extent(start, record)
    return Extent(start, ends[0])


def file_changes(client: Client, event: int) -> FileChanges:
    from reprise.kernel_bridge.files.checkpoints import Checkpoints

    start, end = extent_of(client, event)
    first = client.log.find(start.session).first
    at_first = _moment(client, first).files().checkpoint
    at_start = _moment(client, start.id).files().checkpoint
    at_end = _moment(client, end.id).files().checkpoint
    checkpoints = Checkpoints(client.home.checkpoints)
    return FileChanges(checkpoints.patch(at_start, at_end), checkpoints.patch(at_first, at_start))


def harness_at(client: Client, event: int) -> list[Entry]:
    """Return H as the event's tree had it then."""
    view = _moment(client, event).harness()
    return [view[key] for key in sorted(view)]


def request_before(client: Client, event: int, most: int) -> RequestView | None:
    """Return the last request that was sent by then, with at most `most` of its messages.

    They are read as logged, because the shape of a body depends on its API.
    """
    log = client.log
    sent = log.last(log.get(event).session, ModelRequested, upto=event)
    if sent is None or not isinstance(sent.event, ModelRequested):
        return None
    request = _moment(client, sent.id).state().request(sent.event)
    messages = request.messages + request.tail
    newest = [_message(json.loads(encoded)) for encoded in reversed(messages[-most:])]
    return RequestView(sent.id, len(messages), newest)


def _message(message: dict[str, Any]) -> RequestMessage:
    texts = []
    for block in message["content"]:
        for part in block.get("content", [block]):
            code = part.get("input", {}).get("code")
            texts.append(str(part.get("text") or code or f"[{part['type']}]"))
    return RequestMessage(message["role"], texts)


def _moment(client: Client, event: int) -> "Moment":
    from reprise.actors.travel.moments import Moment  # slow to import, and the list of events does without it

    return Moment.of(client.log, event)

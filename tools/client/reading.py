"""What front ends read from the log beyond its own queries. None of it needs the daemon."""

from collections.abc import Iterator

from reprise.events.errors import UsageError
from reprise.events.model import ModelRequested
from reprise.events.record import Record
from reprise.events.storage.lineage import lineage
from reprise.tools.client.connection import Client


def history(client: Client, session: str, upto: int) -> Iterator[Record]:
    """Yield the events that led to that one: a fork's past is included, and abandoned branches are not."""
    return lineage(client.log, session, upto=upto)


def request_body(client: Client, event: int) -> bytes:
    """Return the exact JSON that was sent for a `model_requested` event."""
    from reprise.actors.models.requests import logged_body
    from reprise.actors.travel.moments import Moment

    record = client.log.get(event)
    if isinstance(record.event, ModelRequested):
        return logged_body(Moment.of(client.log, event).state(), record.event)
    refusal = f"event {event} is {record.event.tag()}, not model_requested"
    if earlier := client.log.last(record.session, ModelRequested, upto=event):
        refusal += f": the request before it is {earlier.id}"
    raise UsageError(refusal)

"""An event with its place in the log."""

from typing import TYPE_CHECKING, Any, Union

import msgspec

from reprise.events import autonomy, harness, home, kernel, learning, model, receipts, session  # noqa: F401  (they define the events)
from reprise.events.base import Event, kinds
from reprise.events.values import Value

if TYPE_CHECKING:
    AnyEvent = Event
else:
    AnyEvent = Union[tuple(kinds(Event))]  # noqa: UP007


class Record(Value, frozen=True):
    id: int
    session: str
    time: float
    cause: int | None
    event: AnyEvent

    def as_json(self) -> dict[str, Any]:
        data = msgspec.to_builtins(self.event)
        head = {"id": self.id, "session": self.session, "type": data.pop("type")}
        head["type"] = data.pop("was", head["type"])
        return {**head, "time": self.time, "cause": self.cause, "data": data}

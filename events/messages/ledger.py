"""Messages to a tree's ledger."""

from reprise.events.messages.base import Message
from reprise.events.model import Purpose
from reprise.events.record import Record


class Reserve(Message, frozen=True):
    session: str
    call: int
    model: str
    purpose: Purpose
    input_tokens: int
    max_tokens: int
    generous: bool  # it may take a large part of what is left


class Observe(Message, frozen=True):
    records: list[Record]

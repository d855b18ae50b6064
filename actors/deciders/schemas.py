"""Replies that must be JSON of a given shape. `actors/schemas/` checks them, and a decider trusts the verdict."""

from typing import Any

import msgspec

from reprise.events.base import digest_of
from reprise.events.config import Schema
from reprise.events.model import ModelReplied
from reprise.events.schemas import decode_reply


class Misfit(Exception):
    """A reply is not what was asked for. It reads as the end of a sentence that starts with "the reply"."""


class Unchecked(Misfit):
    """A reply has no verdict for this schema."""


def data_of(reply: ModelReplied, schema: Schema) -> Any:
    """The data in a reply. Raises Misfit if it does not fit the schema."""
    verdict = reply.verdict
    if verdict is None or verdict.schema != digest_of(schema):
        raise Unchecked("was not checked against the schema")
    if verdict.misfit:
        raise Misfit(verdict.misfit)
    try:
        return decode_reply(reply.text)
    except (msgspec.DecodeError, RecursionError):  # only in a log that was altered
        raise Misfit("is not JSON") from None

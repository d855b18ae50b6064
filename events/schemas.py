"""What a library said of a reply that must be JSON of a given shape."""

import re
from typing import Any

import msgspec

from reprise.events.values import Value

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


class SchemaVerdict(Value, frozen=True):
    """It is logged with the reply, so that no decision depends on the library's version or on how long it took.

    It does not hold the data. That is decoded from the reply's text, so the two cannot disagree.
    """

    schema: str  # `digest_of` the schema that the reply was checked against
    misfit: str = ""  # why it does not fit, as the end of a sentence that starts with "the reply"


def decode_reply(text: str) -> Any:
    """Return the JSON in a reply, which may stand in a code fence. Raises DecodeError or RecursionError."""
    if not text.startswith(("{", "[", '"')) and (fenced := _FENCED.search(text)):
        text = fenced[1]
    return msgspec.json.decode(text)

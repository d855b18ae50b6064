"""What a library said of a reply that must be JSON of a given shape."""

from typing import Any

from reprise.events.values import Value


class SchemaVerdict(Value, frozen=True):
    """It is logged with the reply, so that no decision depends on the library's version or on how long it took."""

    schema: str  # `digest_of` the schema that the reply was checked against
    data: Any = None
    misfit: str = ""  # why it does not fit, as the end of a sentence that starts with "the reply"

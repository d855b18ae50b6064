"""Answers that must be JSON of a given shape."""

import re
from typing import Any

import msgspec

from reprise.events.config import Schema
from reprise.events.text import shorten

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


class Misfit(Exception):
    """Reads as the end of a sentence that starts with the thing that does not fit."""


def _validator(schema: Schema) -> Any:
    # Imported here so that only runs with a schema pay for it.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    # The empty registry keeps `$ref` off the network.
    return validators.validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())


def schema_fault(schema: Schema | None) -> str:
    if schema is None:
        return ""
    from jsonschema import SchemaError

    try:
        _validator({**schema, "$schema": str(schema.get("$schema", ""))}).check_schema(schema)
    except (SchemaError, AttributeError, TypeError) as error:
        return f"the schema is not valid JSON Schema: {getattr(error, 'message', error)}"
    return ""


def parse(text: str, schema: Schema) -> Any:
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    fenced = None if text.startswith(("{", "[", '"')) else _FENCED.search(text)
    try:
        data = msgspec.json.decode(fenced[1] if fenced else text)
        error = best_match(_validator(schema).iter_errors(data))
    except msgspec.DecodeError as cause:
        raise Misfit(f"is not JSON ({cause})") from None
    except (Unresolvable, RecursionError) as cause:
        raise Misfit(f"cannot be checked against the schema ({cause})") from None
    if error:
        raise Misfit(f"does not fit the schema at {error.json_path}: {shorten(error.message, 400)}")
    return data

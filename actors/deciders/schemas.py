"""Answers that must be JSON of a given shape."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import msgspec

from reprise.events.config import Schema
from reprise.events.model import ModelReplied
from reprise.events.text import shorten

_FENCED = re.compile(r"```(?:json)?[ \t]*\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


class Misfit(Exception):
    """Reads as the end of a sentence that starts with the thing that does not fit."""


def _compile(pattern: str) -> Any:
    # Validation runs in the daemon, so it uses an engine on which no pattern takes more than linear time.
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        raise Misfit(
            f"has the pattern {pattern!r}, which RE2 cannot compile: leave out lookarounds and backreferences"
        ) from None


def _pattern(validator: Any, pattern: str, instance: Any, schema: Schema) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and not _compile(pattern).search(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _checked(value: Any) -> Any:
    """The schema without `$schema`, with which a part of it would bring back the usual engine."""
    if isinstance(value, list):
        return [_checked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "patternProperties" in value:
        raise Misfit("uses patternProperties: use propertyNames and additionalProperties")
    if isinstance(value.get("pattern"), str):
        _compile(value["pattern"])
    return {key: _checked(item) for key, item in value.items() if key != "$schema" or not isinstance(item, str)}


def _validator(schema: Schema) -> Any:
    # Imported here so that only runs with a schema pay for it.
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    draft = validators.validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
    # The empty registry keeps `$ref` off the network.
    return _linear(draft)(_checked(schema), registry=Registry())


@cache
def _linear(draft: Any) -> Any:
    from jsonschema import validators

    return validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]


def schema_fault(schema: Schema | None) -> str:
    if schema is None:
        return ""
    from jsonschema import SchemaError

    try:
        _validator(schema).check_schema(schema)
    except Misfit as misfit:
        return f"the schema {misfit}"
    except (SchemaError, AttributeError, TypeError, ValueError, RecursionError) as error:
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


def data_of(reply: ModelReplied, schema: Schema) -> Any:
    """The data in a reply. Raises Misfit if it does not fit the schema."""
    return parse(reply.text, schema)

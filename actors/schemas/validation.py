"""Validation by the jsonschema library. It has no bound on its time, so the daemon never calls it itself.

The library is imported inside the functions, so that only commands with a schema pay for it.
"""

import functools
from collections.abc import Hashable, Iterator
from typing import Any

import msgspec

from reprise.events.config import Schema
from reprise.events.nesting import TOO_DEEP, too_deep
from reprise.events.schemas import decode_reply
from reprise.events.text import shorten


class Invalid(Exception):
    """It reads as the end of a sentence that starts with the schema or the reply."""


def schema_fault(schema: Schema | None) -> str:
    """What is wrong with a schema, or "" if it can be used."""
    if schema is None:
        return ""
    if too_deep(schema):
        return f"the schema {TOO_DEEP}"
    from jsonschema import SchemaError

    try:
        _validator(schema).check_schema(schema)
    except Invalid as invalid:
        return f"the schema {invalid}"
    except (SchemaError, AttributeError, TypeError, ValueError, RecursionError) as error:
        return f"the schema is not valid JSON Schema: {getattr(error, 'message', error)}"
    return ""


def parse(text: str, schema: Schema) -> Any:
    """The data in a reply, which may stand in a code fence. Raises Invalid unless it fits the schema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        data = decode_reply(text)
        if too_deep(data):
            raise Invalid(TOO_DEEP)
        error = best_match(_validator(schema).iter_errors(data))
    except msgspec.DecodeError as cause:
        raise Invalid(f"is not JSON ({cause})") from None
    except (Unresolvable, RecursionError) as cause:
        raise Invalid(f"cannot be checked against the schema ({cause})") from None
    if error:
        raise Invalid(f"does not fit the schema at {error.json_path}: {shorten(error.message, 400)}")
    return data


def _validator(schema: Schema) -> Any:
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    draft = validators.validator_for({"$schema": str(schema.get("$schema"))}, default=Draft202012Validator)
    # The empty registry keeps `$ref` off the network.
    return _with_linear_keywords(draft)(_checked(schema), registry=Registry())


@functools.cache
def _with_linear_keywords(draft: Any) -> Any:
    """The draft's validator, with two keywords that would take an honest reply past the deadline."""
    from jsonschema import validators

    keywords = {"pattern": _pattern, "uniqueItems": _unique_items}
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def _checked(value: Any) -> Any:
    """The schema without `$schema`, with which a part of it would bring back the usual keywords."""
    if isinstance(value, list):
        return [_checked(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "patternProperties" in value:
        raise Invalid("uses patternProperties: use propertyNames and additionalProperties")
    if isinstance(value.get("pattern"), str):
        _compile(value["pattern"])
    checked = {key: _checked(item) for key, item in value.items()}
    if isinstance(checked.get("$schema"), str):
        del checked["$schema"]
    return checked


def _compile(pattern: str) -> Any:
    """The pattern in RE2, on which none takes more than linear time."""
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error:
        fix = "leave out lookarounds and backreferences"
        raise Invalid(f"has the pattern {pattern!r}, which RE2 cannot compile: {fix}") from None


def _pattern(validator: Any, pattern: str, instance: Any, schema: Schema) -> Iterator[Exception]:
    from jsonschema import ValidationError

    if isinstance(instance, str) and not _compile(pattern).search(instance):
        yield ValidationError(f"{instance!r} does not match {pattern!r}")


def _unique_items(validator: Any, wanted: bool, instance: Any, schema: Schema) -> Iterator[Exception]:
    """The library compares every pair of objects. This hashes each once."""
    from jsonschema import ValidationError

    if not (wanted and isinstance(instance, list)):
        return
    distinct = set(map(_hashable, instance))
    if len(distinct) < len(instance):
        yield ValidationError(f"{instance!r} has non-unique elements")


def _hashable(value: Any) -> Hashable:
    """A stand-in that is equal for equal JSON values: 1 and 1.0 are, and 1 and true are not."""
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return tuple(map(_hashable, value))
    return (bool, value) if isinstance(value, bool) else (object, value)

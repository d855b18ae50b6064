"""A made-up event of any kind, with every field set."""

import msgspec
from msgspec import inspect

from reprise.events.base import Event, kinds
from reprise.events.record import Record

PLAIN = {inspect.IntType: 1, inspect.FloatType: 1.5, inspect.BoolType: True}
STREAM = "samples@none"  # as with the streams that only support an imported tree, no cache takes note of it


def _value(info):
    match info:
        case inspect.Metadata():
            return _value(info.type)
        case inspect.StructType():
            fields = {field.encode_name: _value(field.type) for field in info.fields}
            if info.tag:
                fields[info.tag_field] = info.tag
            return fields
        case inspect.UnionType():
            return _value(info.types[0])
        case inspect.LiteralType():
            return info.values[-1]
        case inspect.DictType():
            return {"key": _value(info.value_type)}
        case inspect.ListType() | inspect.VarTupleType():
            return [_value(info.item_type)]
        case inspect.TupleType():
            return [_value(item) for item in info.item_types]
    return PLAIN.get(type(info), "text")


def sample_records():
    """One record of each kind of event."""
    records = []
    for id, kind in enumerate(kinds(Event), 1):
        event = msgspec.convert(_value(inspect.type_info(kind)), kind)
        records.append(Record(id, STREAM, 0.0, None, event))
    return records

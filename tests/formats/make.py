"""Writes the sample of the present stored format: `PYTHONPATH=tests uv run python tests/formats/make.py`.

Run it only for a format that has not been released. A released one's files never change.
"""

import gzip
import sqlite3
import tempfile
from pathlib import Path

import msgspec

from reprise.actors.travel import bundle
from reprise.events.base import Event, kinds
from reprise.events.messages.control import Import, Note, Remove
from reprise.events.storage.log import FORMAT
from reprise.testing import World
from support.story import tell_story

FOLDER = Path(__file__).parent / str(FORMAT)


def sample(kind):
    """A value with every field set, for the events that the story does not reach."""
    info = msgspec.inspect
    match kind:
        case info.StructType():
            tag = {kind.tag_field: kind.tag} if kind.tag else {}
            return tag | {field.encode_name: sample(field.type) for field in kind.fields}
        case info.UnionType():
            return sample(kind.types[0])
        case info.LiteralType():
            return kind.values[-1]
        case info.DictType():
            return {"key": sample(kind.value_type)}
        case info.ListType() | info.VarTupleType():
            return [sample(kind.item_type)]
    return {info.IntType: 1, info.FloatType: 1.5, info.BoolType: True}.get(type(kind), "text")


def main():
    FOLDER.mkdir(exist_ok=True)
    with World() as world:
        root = tell_story(world)
        bundle.write(world.home, world.log, root, FOLDER / "bundle.zip", {})
    with World() as world, tempfile.TemporaryDirectory() as scratch:
        world.ask(Import(*bundle.read(FOLDER / "bundle.zip", world.home)))
        world.ask(
            Note(
                msgspec.convert({"type": "session_renamed", "name": "imported"}, kinds_by_tag()["session_renamed"]),
                root,
            )
        )
        tell_story(world)
        world.ask(Remove(world.start("to be removed")))
        seen = {record.event.tag() for record in world.log.events()}
        for tag, kind in kinds_by_tag().items():
            if tag not in seen:
                world.ask(Note(msgspec.convert(sample(msgspec.inspect.type_info(kind)), kind), "samples"))
        sqlite3.connect(world.home.log).execute("vacuum into ?", [f"{scratch}/log.db"])
        (FOLDER / "log.db.gz").write_bytes(gzip.compress(Path(scratch, "log.db").read_bytes(), mtime=0))


def kinds_by_tag():
    return {kind.tag(): kind for kind in kinds(Event)}


if __name__ == "__main__":
    main()

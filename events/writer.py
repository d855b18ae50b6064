"""Creating, migrating and appending to the log. One process at a time does this: the one that holds the home's lock."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from sqlite_utils import Database, Migrations

from reprise.events import blobs, index
from reprise.events.log import Log, check_format
from reprise.events.record import Record

migrations = Migrations("reprise")


@migrations()
def format_1(db: Database) -> None:
    columns = {"id": int, "session": str, "type": str, "time": float, "cause": int, "data": str}
    db.table("events").create(columns, pk="id", not_null=("session", "type", "time", "data"))
    db.table("events").create_index(["session"])
    db.table("blobs").create({"digest": str, "text": str}, pk="digest")
    db.execute("pragma user_version = 1")


class Writer:
    def __init__(self, path: Path) -> None:
        connection = sqlite3.connect(path, timeout=30)
        check_format(connection, path)
        self.db = Database(connection, execute_plugins=False)
        self.db.enable_wal()
        self.db.execute("pragma synchronous = full")
        self.db.execute("pragma fullfsync = on")  # macOS needs it to reach the disk
        migrations.apply(self.db)
        self.log = Log(connection, path)
        if index.missing(connection):
            with self.db.atomic():
                index.rebuild(connection, "main", self.log.select("1", types=index.TYPES))

    def append(self, records: Sequence[Record]) -> None:
        """One transaction, on disk when this returns."""
        long: dict[str, str] = {}
        rows = [(r.id, r.session, r.event.tag(), r.time, r.cause, blobs.pack(r.event, long)) for r in records]
        with self.db.conn as connection:
            connection.executemany("insert into events values (?, ?, ?, ?, ?, ?)", rows)
            if long:
                connection.executemany("insert or ignore into blobs values (?, ?)", long.items())
            for record in records:
                index.update(connection, record)

"""Creating, migrating and appending to the log. One process at a time does this: the one that holds the home's lock."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sqlite_utils import Database, Migrations

from reprise.events.errors import RepriseError
from reprise.events.record import Record
from reprise.events.storage import blobs, index
from reprise.events.storage.log import Log, check_format

WAL_BYTES = 1100 * 4120  # SQLite starts the file again after 1,000 pages
migrations = Migrations("reprise")
_USES_BLOB = f"instr(data, '{blobs.MARK}')"


@migrations()
def format_1(db: Database) -> None:
    columns = {"id": int, "session": str, "type": str, "time": float, "cause": int, "data": str}
    db.table("events").create(columns, pk="id", not_null=("session", "type", "time", "data"))
    db.table("events").create_index(["session"])
    db.table("events").create_index(["session", "type"])
    db.table("blobs").create({"digest": str, "text": str}, pk="digest")
    db.execute("pragma user_version = 1")


@migrations()
def blob_users(db: Database) -> None:
    """So that `blank` finds the values that are still in use without reading every event."""
    db.execute(f"create index events_blobs on events (id) where {_USES_BLOB}")


@migrations()
def format_2(db: Database) -> None:
    """Format 2 adds events and fields, and changes none. Commands leave receipts, found by their request ids."""
    db.execute(
        "create index events_requests on events (json_extract(data, '$.request')) where type = 'command_accepted'"
    )
    db.execute("pragma user_version = 2")


class Writer:
    def __init__(self, path: Path) -> None:
        connection = sqlite3.connect(path, timeout=30)
        check_format(connection, path)
        self.db = Database(connection, execute_plugins=False)
        self.db.enable_wal()
        self.db.execute("pragma synchronous = full")
        self.db.execute("pragma fullfsync = on")  # macOS needs it to reach the disk
        self.db.execute("pragma secure_delete = on")  # so that `blank` leaves no copy in a free page
        migrations.apply(self.db)
        self.log = Log(connection, path)
        if index.missing(connection):
            with self.db.atomic():
                index.rebuild(connection, "main", self.log.events(types=index.TYPES))

    def reserve(self) -> None:
        """Grow the WAL to its working size now. A sync that also has to grow a file takes several times as long.

        SQLite ignores what follows the last valid frame, and pads the file so itself when it is given a chunk size.
        """
        with (
            contextlib.suppress(OSError),
            open(f"{self.log.path}-wal", "ab") as wal,
        ):  # the next append reports a full disk
            wal.write(bytes(max(0, WAL_BYTES - wal.tell())))
            wal.flush()
            os.fsync(wal.fileno())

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

    def blank(self, streams: Mapping[str, int], ids: Iterable[int]) -> None:
        """The one rewrite: these streams after these events, and these single events, lose their payloads."""
        blanked = (
            "update events set data = json_object('type', 'blanked', 'was', type,"
            " 'cost', coalesce(json_extract(data, '$.usage.cost'), 0.0)) where "
        )
        with self.db.conn as connection:
            connection.executemany(blanked + "id = ?", [(id,) for id in ids])
            for stream, needed in streams.items():
                connection.execute(
                    blanked + "session = ? and id > ? and data not like ?", (stream, needed, '{"type":"blanked"%')
                )
                if needed:  # a fork still reads the start of it, so it must stay marked as removed
                    connection.execute(
                        "update events set data = json_object('type', type) where session = ? and type = 'session_removed'",
                        (stream,),
                    )
                else:
                    connection.execute("update events set session = 'removed/' || session where session = ?", (stream,))
                    connection.execute("delete from sessions where id = ?", (stream,))
            rows = connection.execute(f"select data from events where {_USES_BLOB}")
            used = {digest for (data,) in rows for digest in re.findall(blobs.MARK + "([0-9a-f]{64})", data)}
            unused = [row for row in connection.execute("select digest from blobs") if row[0] not in used]
            connection.executemany("delete from blobs where digest = ?", unused)
        if self.db.execute("pragma wal_checkpoint(truncate)").fetchone()[0]:
            raise RepriseError(
                "another program is reading the log, so a copy remains in its WAL: close it, and run `reprise gc`"
            )

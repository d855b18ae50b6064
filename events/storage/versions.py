"""Which format a log has."""

import sqlite3
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.events.storage.faults import DamagedLog, LogLocked, outside_fault

FORMAT = 2


def stored_format(db: sqlite3.Connection) -> int:
    """Return the format as it is now. A daemon may migrate the log while a reader has it open."""
    return int(db.execute("pragma user_version").fetchone()[0])


def check_format(db: sqlite3.Connection, path: Path) -> int:
    """Return the stored format, or 0 for a database with nothing in it yet. Refuse a file that this Reprise cannot use."""
    tables = "select group_concat(name) from sqlite_master where type = 'table' and name != '_sqlite_migrations'"
    try:
        version, names = db.execute(f"select user_version, ({tables}) from pragma_user_version").fetchone()
    except sqlite3.DatabaseError as error:
        if isinstance(outside_fault(error, path), LogLocked):
            raise LogLocked(path) from error
        raise DamagedLog(path, error) from error
    if version > FORMAT:
        raise RepriseError(f"{path} was written by a newer Reprise (format {version}, not {FORMAT}): upgrade Reprise")
    if not version and not names:
        return 0
    if not version or not names or "events" not in names.split(","):
        raise DamagedLog(path, "it is not a Reprise log")
    return int(version)

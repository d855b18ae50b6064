"""What can go wrong with the log's file, told apart from the errors that are bugs of ours."""

import sqlite3
from pathlib import Path

from reprise.events.errors import RepriseError

_LOCKED = {sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL}
_DAMAGED = {sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}
_UNWRITABLE = {
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOLFS,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_READONLY,
}


class DamagedLog(RepriseError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot use the log {path}: {cause}. It was left as it is")


class LogLocked(RepriseError):
    """Nothing was written, and the same write can be tried again."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"another program holds a lock on {path}")


class DiskFault(RepriseError):
    """The disk is full, failing or read-only. Nothing was written."""

    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot write to {path}: {cause}")


def primary_code(error: sqlite3.Error) -> int:
    """Return SQLite's result code without its extension, or 0 for an error that Python raised itself."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def outside_fault(error: sqlite3.Error, path: Path) -> RepriseError | None:
    """Return the error for the user if the cause lies outside Reprise. Any other, such as a broken constraint, is a bug."""
    code = primary_code(error)
    if code in _LOCKED:
        return LogLocked(path)
    if code in _DAMAGED:
        return DamagedLog(path, error)
    if code in _UNWRITABLE:
        return DiskFault(path, error)
    return None

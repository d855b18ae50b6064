"""Reading the log. Any number of processes may do so while the daemon writes."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from reprise.events import blobs, index
from reprise.events.base import Tagged
from reprise.events.config import Config
from reprise.events.errors import RepriseError, UsageError
from reprise.events.index import Row
from reprise.events.record import AnyEvent, Record
from reprise.events.session import BUSY, ConfigChanged, SessionCreated, TreeImported

FORMAT = 1
END = 2**62
_decode = msgspec.json.Decoder(AnyEvent).decode


class DamagedLog(RepriseError):
    def __init__(self, path: Path, cause: object) -> None:
        super().__init__(f"cannot use the log {path}: {cause}. It was left as it is")


class NameTaken(UsageError):
    def __init__(self, name: str) -> None:
        super().__init__(f"there is already a session named {name!r}: choose another name, or use --resume {name}")


def check_format(db: sqlite3.Connection, path: Path) -> int:
    """The stored format version, or 0 for a database with nothing in it yet."""
    try:
        version, tables = db.execute(
            "select user_version, (select group_concat(name) from sqlite_master"
            " where type = 'table' and name != '_sqlite_migrations') from pragma_user_version"
        ).fetchone()
    except sqlite3.DatabaseError as error:
        raise DamagedLog(path, error) from error
    if version > FORMAT:
        raise RepriseError(f"{path} was written by a newer Reprise (format {version}, not {FORMAT}): upgrade Reprise")
    if bool(version) != bool(tables) or (tables and "events" not in tables.split(",")):
        raise DamagedLog(path, "it is not a Reprise log")
    return int(version)


class Log:
    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self.db, self.path = db, path
        self.stand_in = False  # the log or its caches were missing, so this reader will not see them grow
        self.imported, self.offset = "", 0  # of an archive

    @classmethod
    def open(cls, path: Path) -> "Log":
        """Read-only. A home with no log yet reads as empty."""
        db = sqlite3.connect(f"{path.as_uri()}?mode=ro" if path.exists() else "", uri=True, isolation_level=None)
        log = cls(db, path)
        if not check_format(db, path):
            db.execute("create temp table events (id integer primary key, session, type, time, cause, data)")
        if index.missing(db):
            log.stand_in = True
            index.rebuild(db, "temp", log.select("1", types=index.TYPES))
        return log

    def archive(self, tree: str) -> "Log":
        """An imported tree as a log of its own, with its original ids. For any other tree, this log."""
        mark = self.last(tree, TreeImported) if tree else None
        if not (mark and isinstance(event := mark.event, TreeImported)):
            return self
        log = Log.open(self.path)
        log.imported, log.offset = tree, event.offset
        log.db.execute("create temp table events (id integer primary key, session, type, time, cause, data)")
        log.db.execute("create index temp.events_session on events (session)")
        log.db.execute(
            "insert into temp.events select id - ?1, replace(session, '@' || ?2, ''), type, time, cause - ?1, data"
            " from main.events where id >= ?3 and id < ?4",
            (event.offset, tree, event.first, mark.id),
        )
        index.rebuild(log.db, "temp", log.select("1", types=index.TYPES))
        return log

    def close(self) -> None:
        self.db.close()

    def select(
        self, where: str, *values: object, types: Iterable[type[Tagged]] = (), order: str = "id"
    ) -> Iterator[Record]:
        if tags := ", ".join(f"'{kind.tag()}'" for kind in types):
            where = f"({where}) and type in ({tags})"
        if order == "id" and where.startswith(("(session", "session in")):
            # An index gives the ids, and only those are sorted. So a reader pays for no more events than it takes.
            where = f"id in (select id from events where {where})"
        query = f"select id, session, time, cause, data from events where {where} order by {order}"
        for id, session, time, cause, data in self.db.execute(query, values):
            try:
                event = _decode(blobs.unpack(data, self._blob) if blobs.MARK in data else data)
            except (msgspec.DecodeError, LookupError) as error:
                raise DamagedLog(self.path, f"event {id} cannot be read ({error})") from error
            yield Record(id, session, time, cause, event)

    def _blob(self, digest: str) -> str:
        for (text,) in self.db.execute("select text from blobs where digest = ?", (digest,)):
            return str(text)
        raise LookupError(f"its value {digest[:12]} is missing")

    def stream(
        self, session: str, after: int = 0, upto: int = END, types: Iterable[type[Tagged]] = ()
    ) -> Iterator[Record]:
        return self.select("session = ? and id > ? and id <= ?", session, after, upto, types=types)

    def tree(self, tree: str, after: int = 0, upto: int = END, types: Iterable[type[Tagged]] = ()) -> Iterator[Record]:
        where = "session in (select id from sessions where tree = ?) and id > ? and id <= ?"
        return self.select(where, tree, after, upto, types=types)

    def last(self, session: str, *types: type[Tagged], upto: int = END) -> Record | None:
        query = "select coalesce(max(id), 0) from events where session = ? and id <= ?"
        queries = [f"{query} and type = '{kind.tag()}'" for kind in types] or [query]  # each is one step in an index
        id = max(self.db.execute(each, (session, upto)).fetchone()[0] for each in queries)
        return self.get(id) if id else None

    def get(self, id: int) -> Record:
        for record in self.select("id = ?", min(id, END)):
            return record
        raise UsageError(f"there is no event {id}: `reprise log SESSION` lists a session's events")

    def last_id(self) -> int:
        return int(self.db.execute("select coalesce(max(id), 0) from events").fetchone()[0])

    def sessions(self, where: str = "1", *values: object) -> list[Row]:
        query = f"select * from sessions where ({where}) and status != 'removed' order by first"
        return [Row(*row) for row in self.db.execute(query, values)]

    def session(self, id: str) -> Row | None:
        return next((Row(*row) for row in self.db.execute("select * from sessions where id = ?", (id,))), None)

    def find(self, name: str) -> Row:
        """The session with this name, or with an id that starts so. A root wins over sub-agents of the same name."""
        named = self.sessions("name = ?", name)
        found = [row for row in named if not row.parent] or [row for row in named if row.status != "abandoned"] or named
        found = found or (self.sessions("id >= ? and id < ?", name, name + "~") if name else [])
        if not found:
            raise UsageError(f"there is no session {name!r}: `reprise ls` lists them")
        if len(found) > 1:
            raise UsageError(f"{name!r} fits several sessions: use an id ({', '.join(row.id for row in found[-5:])})")
        return found[0]

    def check_unused(self, name: str, tree: str = "") -> None:
        """That no root but this tree's has the name."""
        if self.sessions("name = ? and parent is null and id != ?", name, tree):
            raise NameTaken(name)

    def config(self, session: str) -> Config:
        record = self.last(session, SessionCreated, ConfigChanged)
        assert record and isinstance(record.event, SessionCreated | ConfigChanged)
        return record.event.config

    def letters(self, tree: str) -> list[Record]:
        """What was sent by this tree or to it, and has not arrived."""
        members = "(select id from sessions where tree = ?)"
        sender = "(select session from events where events.id = outbox.id)"
        return list(
            self.select(
                f"id in (select id from outbox where recipient in {members} or {sender} in {members})", tree, tree
            )
        )

    def quiet(self, tree: str) -> bool:
        query = f"select 1 from sessions where tree = ? and (status in {BUSY} or id in (select recipient from outbox))"
        return not self.db.execute(query + " limit 1", (tree,)).fetchall()

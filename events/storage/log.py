"""Reading the log. Any number of processes may do so while the daemon writes."""

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from reprise.events.base import Tagged
from reprise.events.config import Config
from reprise.events.errors import RepriseError, UsageError
from reprise.events.record import AnyEvent, Record
from reprise.events.session import BUSY, ConfigChanged, SessionCreated, TreeImported
from reprise.events.storage import blobs, index
from reprise.events.upgrades import UPGRADES
from reprise.events.views import SessionRow

FORMAT = 2
END = 2**62
_decode = msgspec.json.Decoder(AnyEvent).decode


DatabaseError = sqlite3.Error  # so that no other folder has to import sqlite3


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
            index.rebuild(db, "temp", log.events(types=index.TYPES))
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
        index.rebuild(log.db, "temp", log.events(types=index.TYPES))
        return log

    def close(self) -> None:
        self.db.close()

    def select(
        self, where: str, *values: object, types: Iterable[type[Tagged]] = (), order: str = "id"
    ) -> Iterator[Record]:
        """The events that meet a condition in SQL. It is for this folder: other code calls a query with a name."""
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
            if upgrade := UPGRADES.get(type(event)):
                event = upgrade(event)
            yield Record(id, session, time, cause, event)

    def _blob(self, digest: str) -> str:
        for (text,) in self.db.execute("select text from blobs where digest = ?", (digest,)):
            return str(text)
        raise LookupError(f"its value {digest[:12]} is missing")

    def events(self, types: Iterable[type[Tagged]] = ()) -> Iterator[Record]:
        """The events of every stream."""
        return self.select("1", types=types)

    def latest(
        self, session: str, limit: int, after: int = 0, upto: int = END, types: Iterable[type[Tagged]] = ()
    ) -> list[Record]:
        """The last events of a stream, newest first."""
        where = "session = ? and id > ? and id <= ?"
        return list(self.select(where, session, after, upto, types=types, order=f"id desc limit {limit:d}"))

    def earliest(self, session: str, limit: int, after: int = 0, types: Iterable[type[Tagged]] = ()) -> list[Record]:
        """The first events of a stream after that id."""
        return list(self.select("session = ? and id > ?", session, after, types=types, order=f"id limit {limit:d}"))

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

    def record(self, id: int) -> Record | None:
        return next(self.select("id = ?", min(id, END)), None)

    def get(self, id: int) -> Record:
        """As `record`, for an id that a user gave."""
        record = self.record(id)
        if record is None:
            raise UsageError(f"there is no event {id}: `reprise log SESSION` lists a session's events")
        return record

    def last_id(self) -> int:
        return int(self.db.execute("select coalesce(max(id), 0) from events").fetchone()[0])

    def sessions(
        self,
        *,
        id: str | None = None,
        id_prefix: str | None = None,
        name: str | None = None,
        tree: str | None = None,
        parent: str | None = None,
        workspace: str | None = None,
        statuses: Iterable[str] | None = None,
        roots: bool = False,
        abandoned: bool = True,
        imported: bool = True,
    ) -> list[SessionRow]:
        """The sessions that meet all the given conditions, oldest first. Removed ones never do."""
        conditions = ["1"]
        values: list[object] = []
        for column, value in {"id": id, "name": name, "tree": tree, "parent": parent, "workspace": workspace}.items():
            if value is not None:
                conditions.append(f"{column} = ?")
                values.append(value)
        if id_prefix is not None:
            conditions.append("id >= ? and id < ?")
            values += [id_prefix, id_prefix + "~"]
        if statuses is not None:
            conditions.append("status in (select value from json_each(?))")
            values.append(msgspec.json.encode(list(statuses)).decode())
        if roots:
            conditions.append("parent is null")
        if not abandoned:
            conditions.append("status != 'abandoned'")
        if not imported:
            conditions.append("not imported")
        return self.rows(" and ".join(conditions), *values)

    def rows(self, where: str, *values: object) -> list[SessionRow]:
        """As `select`, for sessions."""
        query = f"select * from sessions where ({where}) and status != 'removed' order by first"
        return [SessionRow(*row) for row in self.db.execute(query, values)]

    def session(self, id: str) -> SessionRow | None:
        return next((SessionRow(*row) for row in self.db.execute("select * from sessions where id = ?", (id,))), None)

    def find(self, name: str) -> SessionRow:
        """The session with this name, or with an id that starts so. A root wins over sub-agents of the same name."""
        named = self.sessions(name=name)
        found = [row for row in named if not row.parent] or [row for row in named if row.status != "abandoned"] or named
        found = found or (self.sessions(id_prefix=name) if name else [])
        if not found:
            raise UsageError(f"there is no session {name!r}: `reprise ls` lists them")
        if len(found) > 1:
            raise UsageError(f"{name!r} fits several sessions: use an id ({', '.join(row.id for row in found[-5:])})")
        return found[0]

    def check_unused(self, name: str, tree: str = "") -> None:
        """That no root but this tree's has the name."""
        if self.rows("name = ? and parent is null and id != ?", name, tree):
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

"""Finding sessions, in the cache that has a row for each."""

import sqlite3
from collections.abc import Iterable

import msgspec

from reprise.events.errors import UsageError
from reprise.events.session import BUSY
from reprise.events.views import SessionRow


class NameTaken(UsageError):
    def __init__(self, name: str, other_advice: str = "") -> None:
        super().__init__(f"there is already a session named {name!r}: choose another name{other_advice}")


class SessionRows:
    """The part of `Log` that reads no events."""

    db: sqlite3.Connection

    def rows(self, where: str, *values: object) -> list[SessionRow]:
        """Return the sessions that meet a condition in SQL. Code outside this folder calls a query with a name."""
        query = f"select * from sessions where ({where}) and status != 'removed' order by first"
        return [SessionRow(*row) for row in self.db.execute(query, values)]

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
        """Return the sessions that meet all the given conditions, oldest first. Removed ones never do."""
        conditions = ["1"]
        values: list[object] = []
        wanted = {"id": id, "name": name, "tree": tree, "parent": parent, "workspace": workspace}
        for column, value in wanted.items():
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

    def session(self, id: str) -> SessionRow | None:
        """Return the session with this id, also one that is removed and not yet gone."""
        for row in self.db.execute("select * from sessions where id = ?", (id,)):
            return SessionRow(*row)
        return None

    def find(self, name: str) -> SessionRow:
        """Return the session with this name, or with an id that starts so."""
        found = _best_named(self.sessions(name=name))
        if name and not found:
            found = self.sessions(id_prefix=name)
        if not found:
            raise UsageError(f"there is no session {name!r}: `reprise ls` lists them")
        if len(found) > 1:
            ids = ", ".join(row.id for row in found[-5:])
            raise UsageError(f"{name!r} fits several sessions: use an id ({ids})")
        return found[0]

    def check_unused(self, name: str, tree: str = "") -> None:
        """Raise `NameTaken` if any root but this tree's has the name."""
        if self.rows("name = ? and parent is null and id != ?", name, tree):
            raise NameTaken(name)

    def quiet(self, tree: str) -> bool:
        """Return whether no session of the tree is at work or has a letter coming."""
        busy = f"status in {BUSY} or id in (select recipient from outbox)"
        query = f"select 1 from sessions where tree = ? and ({busy}) limit 1"
        return not self.db.execute(query, (tree,)).fetchall()


def _best_named(rows: list[SessionRow]) -> list[SessionRow]:
    """A root wins over sub-agents of the same name, and those win over the ones that a rewind abandoned."""
    roots = [row for row in rows if not row.parent]
    present = [row for row in rows if row.status != "abandoned"]
    return roots or present or rows

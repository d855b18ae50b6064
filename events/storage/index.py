"""Two caches beside the log: a row for each session, and the letters that have not arrived yet.

They are written in the same transaction as the events. If they are missing they are built again.
"""

import sqlite3
from collections.abc import Iterable

from reprise.events.base import Event
from reprise.events.model import ModelFailed, ModelReplied, SpendCharged
from reprise.events.record import Record
from reprise.events.session import (
    ALIVE,
    Letter,
    MessageSent,
    SessionAbandoned,
    SessionCreated,
    SessionRemoved,
    SessionRenamed,
    SessionSetAside,
    SessionSuspended,
    StatusChanged,
    TreeImported,
)

TABLES = ("sessions", "outbox")
_SCHEMA = """
create table {0}.sessions (
    id text primary key, name text, parent text, tree text, project text, workspace text, first integer,
    updated real, status text default 'idle', tokens integer default 0, cost real default 0, steps integer default 0,
    imported integer default 0);
create index {0}.sessions_tree on sessions (tree);
create index {0}.sessions_name on sessions (name);
create index {0}.sessions_workspace on sessions (workspace, first);
create index {0}.sessions_project on sessions (project, first);
create index {0}.sessions_status on sessions (status);
create table {0}.outbox (id integer primary key, recipient text)
"""
TYPES: tuple[type[Event], ...] = (
    *Letter.__args__,
    *(
        MessageSent,
        ModelFailed,
        ModelReplied,
        SessionRenamed,
        SessionSetAside,
        SessionSuspended,
        SpendCharged,
        StatusChanged,
    ),
    *(SessionAbandoned, SessionRemoved, TreeImported),
)


_LAST_STATUS = {SessionSetAside: "failed", SessionAbandoned: "abandoned", SessionRemoved: "removed"}


def missing(db: sqlite3.Connection) -> bool:
    return not {name for (name,) in db.execute("select name from sqlite_master")}.issuperset(TABLES)


def rebuild(db: sqlite3.Connection, schema: str, records: Iterable[Record]) -> None:
    for table in TABLES:
        db.execute(f"drop table if exists {schema}.{table}")
    for statement in _SCHEMA.format(schema).split(";"):
        db.execute(statement)
    for record in records:
        update(db, record)


def update(db: sqlite3.Connection, record: Record) -> None:
    def change(columns: str, *values: object) -> None:
        db.execute(f"update sessions set {columns}, updated = ? where id = ?", (*values, record.time, record.session))

    if not isinstance(event := record.event, TYPES) or "@" in record.session:
        return
    if isinstance(event, Letter):
        db.execute("delete from outbox where id = ? and recipient = ?", (record.cause, record.session))
    match event:
        case ModelReplied(usage=usage) | ModelFailed(usage=usage) | SpendCharged(usage=usage):
            step = isinstance(event, ModelReplied) and event.purpose == "turn"
            change("tokens = tokens + ?, cost = cost + ?, steps = steps + ?", usage.tokens, usage.cost or 0, step)
        case SessionCreated():
            row = (record.session, event.name, event.parent, event.tree, event.project, event.config.rights.workspace)
            db.execute(
                "insert into sessions values (?, ?, ?, ?, ?, ?, ?, ?, 'idle', 0, 0, 0, 0)",
                (*row, record.id, record.time),
            )
        case StatusChanged():
            change("status = ?", event.status)
        case SessionSetAside() | SessionAbandoned() | SessionRemoved():
            change("status = ?", _LAST_STATUS[type(event)])
            db.execute("delete from outbox where recipient = ?", (record.session,))
        case SessionSuspended():
            change("status = 'suspended'")
        case TreeImported():
            db.execute("delete from outbox where id between ? and ?", (event.first, record.id))
            db.execute(
                "update sessions set imported = 1, project = '', workspace = '',"
                f" status = iif(status in {ALIVE}, 'stopped', status) where tree = ?",
                (record.session,),
            )
        case SessionRenamed():
            change("name = ?", event.name)
        case MessageSent():
            db.execute("insert into outbox values (?, ?)", (record.id, event.to))

"""The steps from an empty database to today's format. The name of each is stored, so it never changes."""

from sqlite_utils import Database, Migrations

from reprise.events.storage import blobs, index

migrations = Migrations("reprise")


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
    """Index the events that name a blob, so that the unused ones are found without reading every event."""
    db.execute(f"create index events_blobs on events (id) where {blobs.NAMES_A_BLOB}")


@migrations()
def format_2(db: Database) -> None:
    """Format 2 adds events and fields, and changes none. Commands leave receipts, found by their request ids."""
    request = "json_extract(data, '$.request')"
    db.execute(f"create index events_requests on events ({request}) where type = 'command_accepted'")
    db.execute(index.STAGINGS.format("main"))  # empty, so the other caches need not be built again
    db.execute("pragma user_version = 2")

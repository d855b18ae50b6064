"""The watchdog's one look at the log. It imports nothing of Reprise, so that the watchdog stays small."""

import contextlib
import sqlite3


def last_reply(path: str) -> int:
    """Return the id of the latest reply of any model, or 0."""
    query = "select id from events where type = 'model_replied' order by id desc limit 1"
    # The next daemon says what is wrong with a log that cannot be read.
    with contextlib.suppress(sqlite3.Error), contextlib.closing(sqlite3.connect(path)) as db:
        for (id,) in db.execute(query):
            return int(id)
    return 0

from collections.abc import Iterator

from reprise.events import index
from reprise.events.log import Log
from reprise.tools.travel.replay import replay_tree


def state_is_the_fold(log: Log) -> Iterator[str]:
    """Every decision is the one that the fold of the log leads to, and the caches say what the log says."""
    for root in log.sessions("parent is null"):
        if divergence := replay_tree(log, root.id).divergence:
            yield str(divergence)
    fresh = Log.open(log.path.with_name("no such file"))
    index.rebuild(fresh.db, "temp", log.select("1", types=index.TYPES))
    for table in index.TABLES:
        cached, folded = (set(each.db.execute(f"select * from {table}")) for each in (log, fresh))
        yield from (f"the cache `{table}` is wrong about {row}" for row in cached ^ folded)
    fresh.close()

from collections.abc import Iterator

from reprise.actors.travel.replay import replay_tree
from reprise.events.storage import queries
from reprise.events.storage.log import Log


def state_is_the_fold(log: Log) -> Iterator[str]:
    """Every decision is the one that the fold of the log leads to, and the caches say what the log says."""
    for root in log.sessions(roots=True):
        replay = replay_tree(log, root.id)
        if replay.divergence:
            yield str(replay.divergence)
    for table, row in queries.wrong_cache_rows(log):
        yield f"the cache `{table}` is wrong about {row}"

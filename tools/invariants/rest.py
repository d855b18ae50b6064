from collections.abc import Iterator

from reprise.actors.deciders.session import wake_at
from reprise.events.session import BUSY, Letter, SessionCreated
from reprise.events.storage import queries
from reprise.events.storage.lineage import lineage
from reprise.events.storage.log import Log
from reprise.projections.session import fold
from reprise.tools.invariants.walk import native


def trees_come_to_rest(log: Log) -> Iterator[str]:
    """A fork leaves its origin alone, and every busy session is waiting for something that will come."""
    for row in native(log):
        created = log.get(row.first).event
        if isinstance(created, SessionCreated) and created.origin and (origin := log.session(created.origin.session)):
            if origin.workspace == row.workspace or origin.tree == row.tree:
                yield f"{row.name} shares its workspace or its tree with its origin"
            caused = queries.caused_by(log, origin.id, row.id)
            yield from (
                f"{row.name} caused event {r.id} of its origin" for r in caused if not isinstance(r.event, Letter)
            )
    in_the_post = set(queries.outbox(log).values())
    for row in log.sessions(statuses=BUSY, imported=False):
        state = fold(lineage(log, row.id))
        assert state
        kernel, children = (
            state.kernel,
            [log.session(state.family.children[name].spawn.id) for name in state.family.working],
        )
        effects = state.calls.open or kernel.cell or kernel.results or state.jobs.running or state.learning.errands
        others = any(
            not child or child.busy or child.status == "suspended" or child.id in in_the_post for child in children
        )
        if not (
            effects or kernel.mcp_calls or state.briefing.asking or others or row.id in in_the_post or wake_at(state)
        ):
            yield f"{row.name} is {row.status}, but nothing will ever happen to it"

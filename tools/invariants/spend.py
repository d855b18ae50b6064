import math
from collections.abc import Iterator

from reprise.actors.reads import within
from reprise.events.config import Config
from reprise.events.model import CallGranted, CallPlanned, ModelFailed, ModelReplied, SpendCharged
from reprise.events.session import ChildSpawned, ConfigChanged, MessageSent, SessionCreated
from reprise.events.storage.log import Log
from reprise.projections.ledger import HANDLERS, Ledger, Spend


def spend_stays_within_limits(log: Log) -> Iterator[str]:
    """A tree's spend is the sum of its calls, and no grant lets it pass a limit. No child has more rights than its parent."""
    for root in log.sessions(roots=True, imported=False):
        ledger, total, configs, changed_at = Ledger(), 0.0, dict[str, Config](), 0
        for record in log.tree(root.id, types=[*HANDLERS, MessageSent, ChildSpawned, CallPlanned]):
            ledger.apply(record)
            match event := record.event:
                case SessionCreated() | ConfigChanged():
                    configs[record.session] = event.config
                    changed_at = record.id if isinstance(event, ConfigChanged) else changed_at
                case ModelReplied() | ModelFailed() | SpendCharged():
                    total += event.usage.cost or 0
                    if min(event.usage.cost or 0, event.usage.tokens) < 0:
                        yield f"event {record.id} is a refund"
                case MessageSent(body=SessionCreated(config=child) | ConfigChanged(config=child)):
                    parent = configs[record.session].rights
                    if not within(child.rights, parent) or child.rights.read_only < parent.read_only:
                        yield f"event {record.id} gives a child more rights than its parent has"
                case CallGranted() if event.call > changed_at:  # an older call may have been granted under older limits
                    yield from (
                        f"grant {record.id} lets {name} pass a limit" for name in _overdrawn(ledger, record.session)
                    )
        if not math.isclose(total, shown := sum(row.cost for row in log.sessions(tree=root.id)), abs_tol=1e-6):
            yield f"{root.name} shows ${shown}, but its calls cost ${total}"


def _overdrawn(ledger: Ledger, session: str) -> Iterator[str]:
    for id in ledger.chain(session):
        account, held = ledger.accounts[id], Spend()
        for hold in ledger.holds.values():
            if id in ledger.chain(hold.session):
                held.add(hold.usage, step=False)
        limits, spent = account.limits, account.spent
        cost = max(limits.cost or math.inf, limits.daily_cost or 0)
        if (held.cost and spent.cost + held.cost > cost + 1e-9) or spent.tokens + held.tokens > (
            limits.tokens or math.inf
        ):
            yield account.name

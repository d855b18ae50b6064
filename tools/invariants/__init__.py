"""What must hold of every log, one invariant a module. The tests and `reprise doctor --verify` both use these."""

from reprise.events.errors import RepriseError
from reprise.events.storage import queries
from reprise.events.storage.log import Log
from reprise.tools.invariants import cells, folds, messages, protection, requests, rest, rollbacks, spend

INVARIANTS = {
    check.__name__: check
    for check in (
        folds.state_is_the_fold,
        requests.requests_only_grow,
        cells.one_result_a_call,
        messages.messages_arrive_once,
        protection.agents_stay_behind_the_gate,
        rollbacks.rollbacks_are_exact,
        spend.spend_stays_within_limits,
        rest.trees_come_to_rest,
    )
}


def violations(log: Log) -> dict[str, list[str]]:
    """By invariant. Empty if all hold. The daemon may be writing meanwhile: this reads one snapshot."""
    found = {}
    with queries.snapshot(log):
        for name, check in INVARIANTS.items():
            try:
                broken = list(check(log))
            except (RepriseError, LookupError, AssertionError) as error:
                broken = [f"the log cannot be folded: {error!r}"]
            if broken:
                found[name] = broken
    return found

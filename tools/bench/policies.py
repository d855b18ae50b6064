"""What the scripted model replies, for the suites that share it."""

import itertools
from collections.abc import Callable

from reprise.tools.bench.server import Code, Policy, SeenRequest

NOTHING_LEARNED = '{"summary": "nothing to learn", "edits": []}'
ACCEPTED = '{"verdict": "accept", "reason": "fine"}'


def one_cell(request: SeenRequest) -> str:
    if request.step:
        return "done"
    return Code("print(6 * 7)")


def counting(total: int) -> Policy:
    """Returns a policy that runs small cells until the conversation holds `total` of them."""

    def policy(request: SeenRequest) -> str:
        if request.purpose != "turn":
            return NOTHING_LEARNED
        if request.step >= total:
            return "done"
        return Code(f"n = {request.step}; print(n)")

    return policy


def cells(total: int, code: Callable[[int], str]) -> Policy:
    """Returns a policy that runs `code(1)` to `code(total)`. Its count is its own, which a compaction does not reset."""
    steps = itertools.count(1)

    def policy(request: SeenRequest) -> str:
        if request.purpose != "turn":
            return NOTHING_LEARNED
        step = next(steps)
        if step > total:
            return "done"
        return Code(code(step))

    return policy

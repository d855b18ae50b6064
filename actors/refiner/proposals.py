"""An agent's edits to H: each is checked, and logged as proposed or as refused."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from reprise.actors.deciders.refiner import harness_checks
from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.refiner import evidence, rules, threads
from reprise.actors.refiner.checks import run_doctests
from reprise.actors.refiner.store import HarnessStore, viewpoint
from reprise.actors.secrets import redact_event
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit, HarnessProposed
from reprise.events.messages.refiner import Caller
from reprise.projections.harness import Change, Harness

SUMMARY_CHARS = 500


async def propose(
    store: HarnessStore,
    caller: Caller,
    source: Literal["cell", "refiner"],
    summary: str,
    edits: Sequence[Edit],
    cause: int,
    draft: int = 0,
) -> Change:
    """Commit the edits as a proposed change, or as a part of `draft`. Raise Refused if they fail a check."""
    event = HarnessProposed(
        caller.project,
        caller.tree,
        caller.session,
        source,
        summary[:SUMMARY_CHARS],
        tuple(edits),
    )
    event = redact_event(event, store.runtime.secrets(caller.tree, caller.config))
    try:
        harness = await check(store, caller, event.edits)
    except Refused as refusal:
        harness = await store.current()
        await _commit(store, harness, replace(event, refused=str(refusal)), cause)
        raise
    event = replace(event, joins=harness_checks.joinable(harness, draft))
    return await _commit(store, harness, event, cause)


async def _commit(store: HarnessStore, harness: Harness, event: HarnessProposed, cause: int) -> Change:
    with store.transaction(harness) as transaction:
        change = transaction.amend(event, cause)
    await store.runtime.commit([])
    return change


async def check(store: HarnessStore, caller: Caller, edits: Sequence[Edit]) -> Harness:
    """Raise Refused if the edits fail a check. Otherwise return H, which allows them until the caller next awaits."""
    runtime = store.runtime
    if caller.config.frozen_harness:
        raise Refused("this run uses a frozen harness, which cannot be changed")
    await threads.in_thread(runtime, harness_checks.check_shapes, edits)
    await _check_against_harness(store, caller, edits)
    try:
        await rules.check_edits(runtime, caller.project, caller.config, edits)
    except RepriseError as error:  # also if the rules cannot be applied
        raise Refused(str(error)) from None
    await _test_skills(store, caller, edits)
    return await _check_against_harness(store, caller, edits)  # H may have moved meanwhile


async def _check_against_harness(store: HarnessStore, caller: Caller, edits: Sequence[Edit]) -> Harness:
    def in_tree(id: int) -> bool:
        return evidence.cited(store.runtime.log, caller, id) is not None

    harness = await store.current()
    harness_checks.check_proposal(harness, viewpoint(caller), edits, in_tree)
    return harness


async def _test_skills(store: HarnessStore, caller: Caller, edits: Sequence[Edit]) -> None:
    new = {}
    for edit in edits:
        if edit.kind == "skill" and edit.content:
            new[edit.name] = edit.content
    if not new:
        return
    view = await store.view(caller)
    old = {entry.name: entry.content for entry in view.values() if entry.kind == "skill"}
    for name in new:
        await run_doctests(store.runtime, caller, name, old | new)

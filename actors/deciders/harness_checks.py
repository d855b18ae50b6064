"""What every change to H must pass. Pure: the refiner brings the facts, and logs the outcome."""

import re
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from reprise.events.config import Refining
from reprise.events.errors import UsageError
from reprise.events.harness import Edit, HarnessChanged, HarnessJudged, HarnessRolledBack, Kind, Scope
from reprise.events.host_calls import EditHarness
from reprise.events.record import Record
from reprise.events.text.specs import parse_spec
from reprise.projections.harness import USER, Change, Entry, Harness, Key, Viewpoint

MAX_CHARS: dict[Kind, int] = {"prompt": 8000, "agent": 16_000, "skill": 64_000, "memory": 16_000}
MAX_DESCRIPTION_CHARS = 1024
MAX_PROMPTS_CHARS = 24_000  # all of them are in every request
MAX_CHANGE_CHARS = 200_000  # a reviewer must be able to read all of a change, so further edits start another
MAX_SNIPPETS = 300
WAITS_FOR = "it has passed, but builds on change"


class Refused(UsageError):
    pass


def check_shape(edit: Edit) -> None:
    what = f"{edit.kind} {edit.name[:80]!r}"
    if not re.fullmatch(r"[^\W_][\w.-]{0,63}", edit.name) or (edit.kind == "skill" and not edit.name.isidentifier()):
        form = "a Python name" if edit.kind == "skill" else "letters, digits, dots, dashes and underscores"
        raise Refused(f"{what}: the name must be {form}, at most 64 long, and start with a letter")
    if edit.content is None:
        return
    if not edit.content.strip():
        raise Refused(f"{what}: the content is empty")
    if len(edit.content) > MAX_CHARS[edit.kind] or len(edit.description) > MAX_DESCRIPTION_CHARS:
        raise Refused(
            f"{what}: the limit is {MAX_CHARS[edit.kind]:,} characters, and {MAX_DESCRIPTION_CHARS:,} for the description"
        )
    try:
        if edit.kind == "skill":
            compile(edit.content, edit.name, "exec", dont_inherit=True)
        elif edit.kind == "agent":
            parse_spec(edit.content)
    except (SyntaxError, ValueError, RecursionError, MemoryError, UsageError) as error:
        raise Refused(f"{what}: {error}") from None


def to_edit(call: EditHarness, seen: Entry | None, evidence: Iterable[int]) -> Edit:
    """`seen` is the entry as its editor last had it."""
    what = f"{call.kind} {call.name[:80]!r}"
    if (call.op == "create") != (seen is None):
        raise Refused(f"{what} already exists: update it" if seen else f"there is no {what} to {call.op}")
    base = call.version if call.version is not None else seen.version if seen else 0
    description = call.description if call.description is not None else seen.description if seen else ""
    content = None if call.op == "delete" else call.content or ""
    return Edit(call.kind, call.name, content, description, base=base, evidence=tuple(evidence))


def check_proposal(
    harness: Harness, who: Viewpoint, edits: Sequence[Edit], rules: Refining, in_tree: Callable[[int], bool]
) -> None:
    if len({(edit.kind, edit.name) for edit in edits}) < len(edits):
        raise Refused("one change edits the same entry twice")
    for edit in edits:
        what, now = f"{edit.kind} {edit.name!r}", harness.get(who, (edit.kind, edit.name))
        check_shape(edit)
        _check_base(edit, now)
        if now and (now.pinned or now.scope == "user"):
            raise Refused(f"{what} is {'pinned' if now.pinned else 'in user scope'}: only the user can change it")
        if invented := [id for id in edit.evidence if not in_tree(id)] or not edit.evidence:
            raise Refused(
                f"{what}: the evidence must be events of this agent tree, not {invented if edit.evidence else 'none'}"
            )
        check_forbidden(edit, rules)
    if prompts := {edit.name: edit.content or "" for edit in edits if edit.kind == "prompt" and edit.content}:
        before = {name: entry.content for (kind, name), entry in harness.view(who).items() if kind == "prompt"}
        if sum(map(len, (before | prompts).values())) > max(MAX_PROMPTS_CHARS, sum(map(len, before.values()))):
            raise Refused(
                f"prompts may have {MAX_PROMPTS_CHARS:,} characters in all: merge or delete some, or use a memory"
            )


def check_forbidden(edit: Edit, rules: Refining) -> None:
    for pattern in rules.forbid if edit.content is not None else ():
        if any(re.search(pattern, text) for text in (edit.name, edit.description, edit.content or "")):
            raise Refused(
                f"{edit.kind} {edit.name!r} matches {pattern!r}, which the user has forbidden (refine.forbid)"
            )


def _check_base(edit: Edit, now: Entry | None) -> None:
    if edit.base != (now.version if now else 0):
        how = f"was changed by event {now.version}" if now else "was deleted"
        raise Refused(f"conflict: {edit.kind} {edit.name!r} {how} since this edit was planned: read it again")


def joinable(harness: Harness, draft: int) -> int:
    change = harness.changes.get(draft)
    if not change or change.status != "proposed":
        return 0
    return draft if sum(len(edit.content or "") + 100 for _, edit in change.edits) < MAX_CHANGE_CHARS else 0


def judge(harness: Harness, verdict: HarnessJudged) -> HarnessJudged:
    """An acceptance stands only if versions and pins are still as the change found them."""
    change = harness.changes.get(verdict.change)
    if not change or change.status != "proposed":
        raise Refused(
            f"change {verdict.change} is {change.status}, not proposed"
            if change
            else f"event {verdict.change} is not a change: see `reprise harness history`"
        )
    first_edits = {(edit.kind, edit.name): edit for _, edit in reversed(change.edits)}
    for key, edit in first_edits.items() if verdict.status == "accepted" and change.source != "file" else ():
        earlier = (c for c in harness.by_tree[change.tree] if c.id < change.id and c.status == "proposed")
        if beneath := next((other for other in earlier if key in other.overlay), None):
            reason = f"{WAITS_FOR} {beneath.id}, which is not accepted yet. {verdict.reason}".strip()
            return HarnessJudged(change.id, "proposed", reason, verdict.by)
        now = harness.get(Viewpoint(change.project), key)
        versions = harness.accepted.get(change.project, {}).get(key, [])
        planned_on = next((entry for _, entry in versions if entry and entry.version == edit.base), None)
        try:
            if not (now and unversioned(now) == unversioned(planned_on)):  # a revert gives the same entry a new version
                _check_base(edit, now)
        except Refused as conflict:
            return HarnessJudged(change.id, "rejected", str(conflict), verdict.by)
    return verdict


def released(harness: Harness, verdict: HarnessJudged) -> list[HarnessJudged]:
    """The acceptances that only waited for this change to be settled. Each is judged again."""
    if verdict.status not in ("accepted", "rejected"):
        return []
    mark, tree = f"{WAITS_FOR} {verdict.change},", harness.by_tree.get(harness.changes[verdict.change].tree, ())
    waiting = (change for change in tree if change.status == "proposed" and change.reason.startswith(mark))
    return [HarnessJudged(change.id, "accepted", change.reason.partition("yet. ")[2], verdict.by) for change in waiting]


def check_amendment(harness: Harness, event: HarnessChanged | HarnessRolledBack, last_id: int) -> None:
    if isinstance(event, HarnessRolledBack):
        if not 0 <= event.to <= last_id:
            raise Refused(f"there is no event {event.to}")
        return
    for edit in event.edits:
        check_shape(edit)
        _check_base(edit, harness.stored(USER if edit.scope == "user" else event.project, (edit.kind, edit.name)))


def inverse(harness: Harness, change: Change) -> list[Edit]:
    """The edits that take back one accepted change, unless a later one has built on it."""
    if change.source == "file":
        raise Refused(f"change {change.id} is a file, not an entry: edit it, or rewind the session that wrote it")
    if change.status != "accepted":
        raise Refused(f"change {change.id} is {change.status}, so there is nothing to revert")
    edits = []
    for step in harness.steps(change):
        owner = USER if step.scope == "user" else change.project
        now, old = harness.stored(owner, step.key), step.before
        if unversioned(now) != unversioned(step.after):
            at = harness.accepted[owner][step.key][-1][0]
            later = next(
                other.id for other in harness.changes.values() if other.settled == at and other.status == "accepted"
            )
            raise Refused(
                f"conflict: {' '.join(step.key)} was changed again by change {later}: revert that first, or roll back"
            )
        if now or old:
            edits.append(restore(step.key, step.scope, old, now))
    return edits


def restore(key: Key, scope: Scope, old: Entry | None, now: Entry | None) -> Edit:
    return replace(old.as_edit() if old else Edit(key[0], key[1], None, scope=scope), base=now.version if now else 0)


def unversioned(entry: Entry | None) -> Entry | None:
    return entry and replace(entry, version=0)


class Withheld(msgspec.Struct):
    """What of one tree's history other trees may not read, because it holds a change that was not accepted."""

    events: set[int] = set()
    snippets: set[str] = set()

    def covers(self, record: Record, text: str) -> bool:
        if len(self.snippets) > MAX_SNIPPETS or record.id in self.events or record.cause in self.events:
            return True
        return any(snippet in text for snippet in self.snippets)


def withheld(harness: Harness, who: Viewpoint) -> dict[str, Withheld]:
    found: dict[str, Withheld] = {}
    for change in harness.changes.values():
        if change.project == who.project and change.tree != who.tree and change.status != "accepted":
            hidden = found.setdefault(change.tree, Withheld())
            for _, edit in change.edits:
                lines = [line.strip() for line in (edit.content or "").splitlines()]
                hidden.events.update(edit.evidence)
                hidden.snippets.update([line for line in lines if len(line) >= 16] or filter(None, lines))
    return found

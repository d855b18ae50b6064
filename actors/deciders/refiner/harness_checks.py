"""The checks that a change to H must pass. They are pure: the refiner brings the facts, and logs the outcome."""

import re
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec.structs import replace

from reprise.events.config import Refining
from reprise.events.errors import UsageError
from reprise.events.harness import Edit, HarnessChanged, HarnessRolledBack, Kind
from reprise.events.host_calls import EditHarness
from reprise.events.record import Record
from reprise.events.text.specs import parse_spec
from reprise.projections.harness import Entry, Harness, Viewpoint
from reprise.projections.harness_values import owner_of, version_of

MAX_CHARS: dict[Kind, int] = {"prompt": 8000, "agent": 16_000, "skill": 64_000, "memory": 16_000}
MAX_DESCRIPTION_CHARS = 1024
MAX_PROMPTS_CHARS = 24_000  # all of them are in every request
MAX_CHANGE_CHARS = 200_000  # a reviewer must be able to read all of a change, so further edits start another
EDIT_OVERHEAD_CHARS = 100
MAX_SNIPPETS = 300
SNIPPET_CHARS = 16  # a shorter line could be anywhere by chance


class Refused(UsageError):
    """A change fails a check."""


def stricter(session: Refining, project: Refining) -> Refining:
    """Return the rules for a session's change, given those that its project has now.

    The project's rules can only tighten the session's, because under Landlock a cell can tamper with the project's
    file for a while. What the session was given itself wins over the project's, as it does for every setting, and
    lists add up.
    """
    rules = replace(session, forbid=tuple(dict.fromkeys(session.forbid + project.forbid)))
    if project.approve == "user" and "approve" not in session.given:
        rules = replace(rules, approve="user")
    if not session.check and "check" not in session.given:
        rules = replace(rules, check=project.check)
    return rules


def to_edit(call: EditHarness, seen: Entry | None, evidence: Iterable[int]) -> Edit:
    """Return the edit that a call asks for. `seen` is the entry as its editor last had it."""
    what = f"{call.kind} {call.name[:80]!r}"
    if call.op == "create" and seen:
        raise Refused(f"{what} already exists: update it")
    if call.op != "create" and not seen:
        raise Refused(f"there is no {what} to {call.op}")
    base = call.version
    if base is None:
        base = version_of(seen)
    description = call.description
    if description is None and seen:
        description = seen.description
    content = None
    if call.op != "delete":
        content = call.content or ""
    return Edit(
        call.kind,
        call.name,
        content,
        description or "",
        base=base,
        evidence=tuple(evidence),
    )


def check_shapes(edits: Iterable[Edit]) -> None:
    """Refuse a bad name, size or syntax. This needs no H and compiles skills, so it is called off the loop."""
    for edit in edits:
        what = f"{edit.kind} {edit.name[:80]!r}"
        _check_name(edit, what)
        if edit.content is not None:
            _check_content(edit, edit.content, what)


def _check_name(edit: Edit, what: str) -> None:
    valid = re.fullmatch(r"[^\W_][\w.-]{0,63}", edit.name) is not None
    form = "letters, digits, dots, dashes and underscores"
    if edit.kind == "skill":
        valid = valid and edit.name.isidentifier()
        form = "a Python name"
    if not valid:
        raise Refused(f"{what}: the name must be {form}, at most 64 long, and start with a letter")


def _check_content(edit: Edit, content: str, what: str) -> None:
    if not content.strip():
        raise Refused(f"{what}: the content is empty")
    limit = MAX_CHARS[edit.kind]
    if len(content) > limit or len(edit.description) > MAX_DESCRIPTION_CHARS:
        raise Refused(f"{what}: the limit is {limit:,} characters, and {MAX_DESCRIPTION_CHARS:,} for the description")
    try:
        if edit.kind == "skill":
            compile(content, edit.name, "exec", dont_inherit=True)
        elif edit.kind == "agent":
            parse_spec(content)
    except (SyntaxError, ValueError, RecursionError, MemoryError, UsageError) as error:
        raise Refused(f"{what}: {error}") from None


def check_proposal(
    harness: Harness,
    who: Viewpoint,
    edits: Sequence[Edit],
    in_tree: Callable[[int], bool],
) -> None:
    """Refuse an agent's edits if H, as it is now, does not allow them."""
    keys = {(edit.kind, edit.name) for edit in edits}
    if len(keys) < len(edits):
        raise Refused("one change edits the same entry twice")
    for edit in edits:
        now = harness.get(who, (edit.kind, edit.name))
        check_base(edit, now)
        _check_unprotected(edit, now)
        _check_evidence(edit, in_tree)
    _check_prompts_size(harness, who, edits)


def check_base(edit: Edit, now: Entry | None) -> None:
    """Refuse an edit that was planned on another version of its entry."""
    if edit.base == version_of(now):
        return
    how = "was deleted"
    if now:
        how = f"was changed by event {now.version}"
    raise Refused(f"conflict: {edit.kind} {edit.name!r} {how} since this edit was planned: read it again")


def _check_unprotected(edit: Edit, now: Entry | None) -> None:
    what = f"{edit.kind} {edit.name!r}"
    if now and now.pinned:
        raise Refused(f"{what} is pinned: only the user can change it")
    if now and now.scope == "user":
        raise Refused(f"{what} is in user scope: only the user can change it")


def _check_evidence(edit: Edit, in_tree: Callable[[int], bool]) -> None:
    rule = f"{edit.kind} {edit.name!r}: the evidence must be events of this agent tree"
    if not edit.evidence:
        raise Refused(f"{rule}, not none")
    invented = [id for id in edit.evidence if not in_tree(id)]
    if invented:
        raise Refused(f"{rule}, not {invented}")


def _check_prompts_size(harness: Harness, who: Viewpoint, edits: Sequence[Edit]) -> None:
    """The user may have gone past the limit. An agent may then still edit prompts, but not grow them."""
    new = {}
    for edit in edits:
        if edit.kind == "prompt" and edit.content:
            new[edit.name] = len(edit.content)
    if not new:
        return
    old = {}
    for entry in harness.view(who).values():
        if entry.kind == "prompt":
            old[entry.name] = len(entry.content)
    allowed = max(MAX_PROMPTS_CHARS, sum(old.values()))
    if sum((old | new).values()) > allowed:
        raise Refused(
            f"prompts may have {MAX_PROMPTS_CHARS:,} characters in all: merge or delete some, or use a memory"
        )


def joinable(harness: Harness, draft: int) -> int:
    """Return the change that a cell's edits are added to, or 0 if they begin one.

    A change that has passed takes no more edits, since it will be accepted with no further review.
    """
    change = harness.changes.get(draft)
    if not change or change.status != "proposed" or change.waits_for:
        return 0
    size = 0
    for _, edit in change.edits:
        size += len(edit.content or "") + EDIT_OVERHEAD_CHARS
    if size >= MAX_CHANGE_CHARS:
        return 0
    return draft


def check_amendment(harness: Harness, event: HarnessChanged | HarnessRolledBack, last_id: int) -> None:
    """Refuse a change by the user that is out of date, or a rollback to nowhere."""
    if isinstance(event, HarnessRolledBack):
        if not 0 <= event.to <= last_id:
            raise Refused(f"there is no event {event.to}")
        return
    for edit in event.edits:
        owner = owner_of(edit.scope, event.project)
        check_base(edit, harness.stored(owner, (edit.kind, edit.name)))


class Withheld(msgspec.Struct):
    """What of one tree's history other trees may not read, because it holds a change that was not accepted."""

    events: set[int] = set()
    snippets: set[str] = set()

    def covers(self, record: Record, text: str) -> bool:
        if len(self.snippets) > MAX_SNIPPETS:
            return True
        if record.id in self.events or record.cause in self.events:
            return True
        return any(snippet in text for snippet in self.snippets)


def unaccepted(harness: Harness, who: Viewpoint) -> list[tuple[str, Edit]]:
    """Return the edits of the project's other trees that were not accepted, each with its tree."""
    found = []
    for change in harness.changes.values():
        foreign = change.project == who.project and change.tree != who.tree
        if foreign and change.status != "accepted":
            found += [(change.tree, edit) for _, edit in change.edits]
    return found


def withheld(edits: Iterable[tuple[str, Edit]]) -> dict[str, Withheld]:
    """Return, by tree, what would give these edits away."""
    found: dict[str, Withheld] = {}
    for tree, edit in edits:
        hidden = found.setdefault(tree, Withheld())
        hidden.events.update(edit.evidence)
        hidden.snippets.update(_snippets(edit.content or ""))
    return found


def _snippets(content: str) -> list[str]:
    """Return the long lines of a text, or all its lines if none is long."""
    lines = [line.strip() for line in content.splitlines()]
    long = [line for line in lines if len(line) >= SNIPPET_CHARS]
    return long or [line for line in lines if line]

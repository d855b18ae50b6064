"""One project's H, for commands, the UI and the Python API. It reads the log, and changes H through the refiner."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from reprise.events import commands
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Edit, Kind, Scope
from reprise.events.settings.project import Project
from reprise.events.storage import queries
from reprise.events.text import encodable
from reprise.events.text.harness_folder import read_folder, write_folder
from reprise.events.views import ChangeResult
from reprise.projections import briefing
from reprise.projections.harness import NOW, USER, Change, Entry, Harness, Key, Step, Viewpoint
from reprise.tools.client.connection import Client
from reprise.tools.progress import describe


class ProjectHarness:
    """Reads are as of the first that takes in all of H. Make another to see later changes."""

    def __init__(self, client: Client, folder: Path) -> None:
        self.client, self.id = client, Project.at(folder, client.log).id

    @cached_property
    def harness(self) -> Harness:
        return self._fold()

    def _fold(self, name: str | None = None) -> Harness:
        """The user's changes to other projects, and with a `name` to other entries, are not even decoded."""
        return Harness(queries.harness_events(self.client.log, self.id, name and encodable(name)))

    def _about(self, name: str) -> Harness:
        """H, as far as the entries of that name go."""
        return self.harness if "harness" in vars(self) else self._fold(name)

    def moment(self, event: int | None) -> int:
        """The id of an agent's change stands for the moment at which it was accepted."""
        if event is None:
            return NOW
        if event > self.client.log.last_id():
            raise UsageError(f"there is no event {event}")
        return queries.acceptance(self.client.log, event) or event

    def entries(self, at: int | None = None, name: str | None = None) -> list[Entry]:
        moment, harness = self.moment(at), self._about(name) if name else self.harness
        found = (entry for owner in (self.id, USER) for _, entry in sorted(harness.entries(owner, moment).items()))
        return [entry for entry in found if name in (None, entry.name)]

    def find(self, kind: Kind, name: str, scope: Scope | None = None) -> Entry:
        harness = self._about(name)
        for owner in {None: (self.id, USER), "project": (self.id,), "user": (USER,)}[scope]:
            if entry := harness.stored(owner, (kind, name)):
                return entry
        raise UsageError(f"there is no {kind} {name!r}: `reprise harness show` lists the entries")

    def change_at(self, event: int) -> Change:
        for change in self.harness.history(self.id):
            if event == change.id or (event == change.settled and change.status == "accepted"):
                return change
        raise UsageError(f"event {event} is not a change of this project: `reprise harness history` lists them")

    def _submit(self, command: commands.HarnessCommand) -> ChangeResult:
        return self.client.submit(command, ChangeResult)

    def change(self, summary: str, edits: Sequence[Edit]) -> ChangeResult:
        sendable = []
        for edit in edits:
            content = edit.content and encodable(edit.content)
            sendable.append(
                replace(edit, name=encodable(edit.name), content=content, description=encodable(edit.description))
            )
        return self._submit(commands.ChangeHarness(encodable(summary), tuple(sendable), project=self.id))

    def add(self, edit: Edit) -> ChangeResult:
        if self._about(edit.name).stored(USER if edit.scope == "user" else self.id, (edit.kind, edit.name)):
            raise UsageError(f"{edit.kind} {edit.name!r} already exists: use `reprise harness edit`")
        return self.change(f"add {edit.kind} {edit.name}", [edit])

    def edit(self, entry: Entry, **changes: Any) -> ChangeResult:
        """A `content` of None removes it."""
        new = replace(old := entry.as_edit(), **changes)
        edits = [new] if new.scope == old.scope else [replace(old, content=None), replace(new, base=0)]
        return self.change(f"{'remove' if new.content is None else 'edit'} {old.kind} {old.name}", edits)

    def judge(self, event: int, accept: bool, reason: str = "") -> ChangeResult:
        return self._submit(commands.JudgeChange(event, accept, encodable(reason), project=self.id))

    def rollback(self, event: int) -> ChangeResult:
        return self._submit(commands.RollBackHarness(event, project=self.id))

    def revert(self, event: int) -> ChangeResult:
        return self._submit(commands.RevertChange(event, project=self.id))

    def blame(self, key: Key) -> list[tuple[Change, Step]]:
        """Newest first."""
        moments = {at for owner in (self.id, USER) for at, _ in self.harness.accepted.get(owner, {}).get(key, [])}
        changes = [c for c in self.harness.changes.values() if c.status == "accepted" and c.settled in moments]
        changes.sort(key=lambda change: -change.settled)
        return [(change, step) for change in changes for step in self.harness.steps(change) if step.key == key]

    def account(self, change: Change, steps: list[Step]) -> str:
        """Who made a change, its diff, and its evidence."""
        log = self.client.log
        author = change.source + (f" of {row.name}" if (row := log.session(change.session)) else "")
        head = f"change {change.id} by {author}, {change.status}: {change.summary}"
        parts = [head + f" ({change.reason})" * bool(change.reason), briefing.diff(steps)]
        for record in map(log.get, sorted({id for step in steps for id in step.evidence})):
            parts += [f"evidence {record.id} ({record.event.tag()}):", describe(record, None)]
        return "\n".join(parts)

    def bisect(self, good: int, bad: int | None, passes: Callable[[int], bool]) -> Change:
        first, last = self.moment(good), self.moment(bad)
        changes = [c for c in self.harness.history(self.id) if c.status == "accepted" and first < c.settled <= last]
        changes.sort(key=lambda change: change.settled)
        if not changes:
            raise UsageError(f"H has not changed since event {good}")
        low = bisect_left(changes[:-1], True, key=lambda change: not passes(change.settled))
        # The two ends were taken on trust. Only one that the answer rests on needs a run.
        if low == len(changes) - 1 and passes(changes[low].settled):
            raise RepriseError("the command passes with every change, so none of them is to blame")
        if low == 0 and not passes(first):
            raise RepriseError(f"the command already fails as of event {good}")
        return changes[low]

    def export(self, folder: Path, at: int | None = None, scope: Scope | None = None) -> int:
        """With no scope: H as a new session would have it."""
        moment, owner = self.moment(at), USER if scope == "user" else self.id
        view = self.harness.entries(owner, moment) if scope else self.harness.view(Viewpoint(self.id), moment)

        def stored(edit: Edit) -> bool:
            versions = self.harness.accepted.get(owner, {}).get((edit.kind, edit.name), [])
            return any(entry and _same(entry, edit) for _, entry in versions)

        write_folder(folder, [entry.as_edit() for entry in view.values()], stored)
        return len(view)

    def take(self, folder: Path, scope: Scope, prune: bool) -> ChangeResult | None:
        present, edits = self.harness.entries(USER if scope == "user" else self.id), []
        for edit in read_folder(folder):
            old = present.pop((edit.kind, edit.name), None)
            if not (old and _same(old, edit)):
                edits.append(replace(edit, scope=scope, base=old.version if old else 0))
        edits += [replace(entry.as_edit(), content=None) for entry in present.values() if prune]
        return self.change(f"import {folder.name}", edits) if edits else None


def _same(entry: Entry, edit: Edit) -> bool:
    described_alike = (entry.description, entry.pinned) == (edit.description, edit.pinned)
    return described_alike and entry.content.strip().splitlines() == (edit.content or "").strip().splitlines()

"""Where cells run again: a scratch copy of the workspace, in a sandbox that grants no more than this user did."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.kernel import FilesSaved
from reprise.events.record import Record
from reprise.events.values import Rights
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.checkpoints import Blob, Checkpoints
from reprise.kernel_bridge.files.forks import furnish
from reprise.kernel_bridge.sandbox.host import Sandbox, open_sandbox
from reprise.projections.files import Files, path_key, path_of
from reprise.projections.session import moved
from reprise.tools.travel.execute_noise import Noise

MAX_FILES_SHOWN = 20


class Stage:
    """`source` has the tree's stores, and is only read. A tree that is not `own` came from a bundle."""

    def __init__(self, folder: Path, source: Home, tree: str, records: list[Record], workspace: str, own: bool) -> None:
        self.home, self.copy, self.workspace, self.own = Home(folder / "state"), folder / "work", workspace, own
        self.tree, self.source, self.stands_in = tree, source, own and os.path.isdir(workspace)
        self.noise = Noise((record.time for record in records), str(self.copy), workspace)
        self.saves = [(r, r.event) for r in records if isinstance(r.event, FilesSaved)][::-1]
        self.edits = [(at, key, s) for _, s in self.saves for key, at in s.foreign.items()]
        self.files, self.checkpoints, self.store = Files(), Checkpoints(self.home.checkpoints), self.home.store(tree)
        self.checkpoints.borrow(Checkpoints(source.checkpoints))
        self.store.folder.mkdir(parents=True)
        for value in source.store(tree).folder.glob("[0-9a-f]*"):
            (self.store.folder / value.name).symlink_to(value)
        self.sandboxes: dict[Rights, Sandbox] = {}
        self.volatile: set[str] = set()  # what servers write, whenever they please
        self.borrowed: list[Path] = []
        self.python_path: list[Path] = []
        self.seen_at = str(self.copy)  # the workspace's path, as cells see it now

    def build(self, backend: str, private: list[Path], made: tuple[float, float]) -> list[str]:
        """Returns what the copy lacks. Ignored folders that appeared within `made` are the cells' to make."""
        self.backend, self.private = backend, [self.home.folder, self.source.folder, *private]
        while self.saves and not self.files.tree:
            self.files.apply(self.saves.pop()[0])
        self.checkpoints.checkout(self._stored(self.files.tree), self.copy)
        notes = [f"file {path} was not captured: {why}" for path, why in self.files.skipped.items()]
        if not self.own:
            return [
                *notes,
                "a bundle has no git history, ignored folders, read grants, --with packages or --env values",
            ]
        lent = furnish(Path(self.workspace), self.copy, self.files.head, self.files.refs, self.private)
        mounted = self.stands_in and backend == "bubblewrap"
        for folder in lent.borrowed:
            link = self.copy / folder.relative_to(os.path.realpath(self.workspace))
            if made[0] < min(path.lstat().st_ctime for path in (folder, *folder.iterdir())) < made[1]:
                link.unlink()
                continue
            self.borrowed.append(folder)
            if mounted:  # the link would lead to itself
                link.unlink()
                link.mkdir()
        self.seen_at, self.python_path = (self.workspace, []) if mounted else (str(self.copy), lent.python_path)
        return notes + [note for note in lent.notes if "PYTHONPATH" not in note]

    def _stored(self, tree: str) -> str:
        if not tree or not self.checkpoints.has(tree):
            why = self.files.error or "they were dropped for the size cap, or not exported"
            raise RepriseError(f"the cells cannot run again, because their files are not stored: {why}")
        return tree

    def path(self, recorded: str) -> str:
        return moved(recorded, self.workspace, self.seen_at)

    def text(self, code: str) -> str:
        """Code that names the workspace must reach the copy."""
        return re.sub(rf"(?<![\w./-]){re.escape(self.workspace)}(?![\w.-])", lambda _: self.seen_at, code)

    def folder(self, recorded: str) -> str:
        """Where a kernel starts. Checkpoints hold no empty folder, so it may have to be made."""
        inside = os.path.relpath(recorded, self.workspace)
        if ".." in inside.split("/"):
            return self.seen_at
        if not (self.copy / inside).is_dir():
            with disk.reporting("make the session's folder"), disk.enter(self.copy, inside, create=True):
                pass
        return self.path(recorded)

    async def sandbox(self, recorded: Rights, environ: Mapping[str, str]) -> Sandbox:
        shown = (*recorded.allow_read, *recorded.allow_write) if self.own else ()
        outside = [path for path in shown if os.path.exists(path) and not Path(path).is_relative_to(self.workspace)]
        rights = Rights(
            self.workspace if self.stands_in else str(self.copy),
            self.backend,  # type: ignore[arg-type]
            read_only=recorded.read_only,
            allow_gpu=self.own and recorded.allow_gpu,
            allow_read=(*outside, *map(str, self.borrowed)),
            python_path=(*map(str, self.python_path), *map(self.path, recorded.python_path)),
            env=recorded.env if self.own else (),
            packages=recorded.packages if self.own else (),
        )
        if rights not in self.sandboxes:
            self.sandboxes[rights] = await open_sandbox(
                rights,
                environ=environ,
                private=self.private,
                scratch=self.home.tree(self.tree) / ("scratch-read-only" if rights.read_only else "scratch"),
                readable=[self.store.folder, *filter(Path.exists, [self.source.store(self.tree).folder])],
                stand_in=self.copy if self.stands_in else None,
                packages_in=self.source,
            )
        return self.sandboxes[rights]

    def catch_up(self, event: int, time: float = 0.0) -> None:
        """Take the checkpoints up to an event as known, and repeat what others edited in them or before a time."""
        passed = set()
        while self.saves and self.saves[-1][1].moment <= event:
            self.files.apply(self.saves[-1][0])
            passed.add(id(self.saves.pop()[1]))
        due: dict[int, tuple[FilesSaved, list[str]]] = {}
        for at, key, saved in reversed(self.edits):
            if at <= time or id(saved) in passed:
                due.setdefault(id(saved), (saved, []))[1].append(path_of(key))
        self.edits = [(at, key, s) for at, key, s in self.edits if at > time and id(s) not in passed]
        for saved, paths in due.values():
            changes = self.checkpoints.changes(self._stored(saved.base), self._stored(saved.tree))
            self._write({path: changes[path][1] for path in paths if path in changes})

    def _write(self, changes: dict[str, Blob | None]) -> None:
        if changes:
            self.checkpoints.apply(self.copy, changes)
            for sandbox in self.sandboxes.values():
                sandbox.accept_protected()

    def settle(self, event: int) -> list[str]:
        """How the copy differs from the record at an event. It is then put right, so that no difference counts twice."""
        self.catch_up(event)
        if self.files.error:
            return []
        now = self.checkpoints.capture(self.copy)
        for name in now.refs.keys() & self.files.refs.keys():
            if now.refs[name] != self.files.refs[name]:
                self.noise.commits |= {now.refs[name][:7], self.files.refs[name][:7]}
        if now.tree == self.files.tree:
            return []
        unseen = {*self.volatile, *self.files.skipped, *(key for _, key, _ in self.edits)}
        changes = self.checkpoints.changes(self._stored(self.files.tree), now.tree)
        changes = {path: pair for path, pair in changes.items() if path_key(path) not in unseen}
        diffs: list[str] = []
        for path, pair in changes.items():
            if len(diffs) < MAX_FILES_SHOWN:
                with_mode = len({blob.mode for blob in pair if blob}) > 1
                old, new = (self._text(blob, with_mode) for blob in pair)
                diffs += filter(None, [self.noise.diff(f"file {path_key(path)}", old, new)])
        self._write({path: recorded for path, (recorded, _) in changes.items()})
        return diffs

    def _text(self, blob: Blob | None, with_mode: bool) -> str:
        if not blob:
            return "(no such file)"
        data = self.checkpoints.read(blob)
        text = f"(binary, {len(data):,} bytes, {blob.id})" if b"\0" in data else data.decode(errors="backslashreplace")
        return f"(mode {blob.mode:o})\n" * with_mode + text

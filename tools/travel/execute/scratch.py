"""A scratch copy of the workspace, which follows a tree's checkpoints and is compared with them."""

import itertools
from collections.abc import Callable
from pathlib import Path

from reprise.events.home import Home
from reprise.events.kernel import FilesSaved
from reprise.events.record import Record
from reprise.events.session import SessionCreated
from reprise.kernel_bridge.files.checkpoints import Blob, Changes, Checkpoints
from reprise.projections.files import Files, path_key, path_of
from reprise.tools.travel.execute.noise import Noise

MAX_FILES_SHOWN = 20


class Scratch:
    """`source` has the tree's stores, and is only read."""

    def __init__(self, folder: Path, source: Home, records: list[Record]) -> None:
        created = records[0].event
        assert isinstance(created, SessionCreated)
        self.home, self.folder, self.source, self.setup = Home(folder / "state"), folder / "work", source, created
        self.began, self.ended = records[0].time, records[-1].time
        self.noise = Noise((record.time for record in records), str(self.folder), created.config.rights.workspace)
        self.saves = [(r, r.event) for r in records if isinstance(r.event, FilesSaved)][::-1]  # those still ahead
        self.edits = [
            (saved, dict(saved.foreign)) for _, saved in self.saves[::-1] if saved.foreign
        ]  # not yet repeated
        self.volatile: set[str] = set()  # what servers write, whenever they please
        self.on_write: list[Callable[[], None]] = []
        self.files, self.checkpoints = Files(), Checkpoints(self.home.checkpoints)
        self.checkpoints.borrow(Checkpoints(source.checkpoints))
        while self.saves and not self.files.checkpoint:
            self.files.apply(self.saves.pop()[0])
        self.checkpoints.require(self.files.checkpoint, cause=self.files.error)
        self.checkpoints.checkout(self.files.checkpoint, self.folder, set(map(path_of, self.files.private)))

    def _changes(self, old: str, new: str) -> dict[str, tuple[Blob | None, Blob | None]]:
        self.checkpoints.require(old, new)
        return self.checkpoints.changes(old, new)

    def _write(self, changes: Changes) -> None:
        if changes:
            self.checkpoints.apply(self.folder, changes)
            for tell in self.on_write:
                tell()

    def catch_up(self, record: Record, started: bool = False) -> None:
        """Pass the checkpoints up to a record, and repeat what others edited in them, or before work was `started`."""
        for saved, edits in self.edits:
            if due := [
                key for key, at in edits.items() if saved.moment <= record.id or (started and at <= record.time)
            ]:
                changes = self._changes(saved.base, saved.checkpoint)
                self._write({path: changes[path][1] for path in map(path_of, due) if path in changes})
            for key in due:
                del edits[key]
        while self.saves and self.saves[-1][1].moment <= record.id:
            self.files.apply(self.saves.pop()[0])

    def settle(self, record: Record) -> list[str]:
        """How the copy differs from the checkpoint of a record. It is then put right, so that nothing counts twice."""
        self.catch_up(record)
        if self.files.error:
            return []
        now = self.checkpoints.capture(self.folder)
        if now.checkpoint != self.files.checkpoint and self.checkpoints.has(self.files.checkpoint):
            # The copy may lack the git index that kept an ignored file in the record, or have other global ignores.
            now = self.checkpoints.capture(self.folder, also=self.checkpoints.files(self.files.checkpoint))
        for name in now.refs.keys() & self.files.refs.keys():
            if now.refs[name] != self.files.refs[name]:
                self.noise.commits |= {now.refs[name][:7], self.files.refs[name][:7]}
        if now.checkpoint == self.files.checkpoint:
            return []
        unseen = self.volatile.union(self.files.skipped, *(edits for _, edits in self.edits))
        changes = self._changes(self.files.checkpoint, now.checkpoint)
        changes = {path: pair for path, pair in changes.items() if path_key(path) not in unseen}
        diffs = filter(None, (self._diff(path, *pair) for path, pair in changes.items()))
        self._write({path: recorded for path, (recorded, _) in changes.items()})
        return list(itertools.islice(diffs, MAX_FILES_SHOWN))

    def _diff(self, path: str, recorded: Blob | None, replayed: Blob | None) -> str:
        def text(blob: Blob | None) -> str:
            if not blob:
                return "(no such file)"
            data = self.checkpoints.read(blob)
            mode = f"(mode {blob.mode:o})\n" if recorded and replayed and recorded.mode != replayed.mode else ""
            binary = f"(binary, {len(data):,} bytes, {blob.id})"
            return mode + (binary if b"\0" in data else data.decode(errors="backslashreplace"))

        return self.noise.diff(f"file {path_key(path)}", text(recorded), text(replayed))

"""Where cells run again: on the scratch copy, in a sandbox that grants no more than this user did."""

import contextlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from reprise.actors.travel.undo import ref_commands
from reprise.events.values import Rights
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.forks import PreparedWorkspace
from reprise.kernel_bridge.launcher import Launcher
from reprise.kernel_bridge.sandbox.host import Sandbox, open_sandbox
from reprise.projections.session import moved
from reprise.tools.travel.execute.ignored import supply
from reprise.tools.travel.execute.scratch import Scratch

BUNDLE = "a bundle has no git history, ignored files, read grants, --with packages or --env values"
GIT_TIMEOUT_S = 60
HEAD_TREE = '"$(git rev-parse -q --verify HEAD^{tree})"'


class Stage:
    """A tree that is not `own` came from a bundle."""

    def __init__(
        self,
        scratch: Scratch,
        launcher: Launcher,
        backend: str,
        private: list[Path],
        environ: Mapping[str, str],
        own: bool,
    ) -> None:
        self.scratch, self.launcher, self.backend, self.private = scratch, launcher, backend, private
        self.environ, self.own, self.workspace = environ, own, scratch.setup.config.rights.workspace
        self.store, self.source_store = (home.store(scratch.setup.tree) for home in (scratch.home, scratch.source))
        self.store.folder.mkdir(parents=True)
        for value in self.source_store.folder.glob("[0-9a-f]*"):
            (self.store.folder / value.name).symlink_to(value)
        self.sandboxes, self.held = dict[Rights, Sandbox](), contextlib.AsyncExitStack()
        self.lent, self.doubtful = supply(scratch, private) if own else (PreparedWorkspace([], [BUNDLE], []), [])
        self.refs = (scratch.files.head, scratch.files.refs) if own and scratch.files.head else None
        self.stands_in = own and os.path.isdir(self.workspace)
        self.seen_at = str(scratch.folder)  # the workspace's path, as cells see it now
        if self.stands_in and backend == "bubblewrap":
            self.seen_at = self.workspace
            self.lent.python_path.clear()
            for path in self.lent.borrowed:  # a link would lead to itself, so each becomes a mount point
                (link := scratch.folder / path.relative_to(os.path.realpath(self.workspace))).unlink()
                link.mkdir() if path.is_dir() else link.touch()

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
        if not (self.scratch.folder / inside).is_dir():
            with disk.enter(self.scratch.folder, inside, create=True):
                pass
        return self.path(recorded)

    async def sandbox(self, recorded: Rights) -> Sandbox:
        given = recorded if self.own else Rights("")
        shown = (*given.allow_read, *given.allow_write)
        outside = [path for path in shown if os.path.exists(path) and not Path(path).is_relative_to(self.workspace)]
        rights = Rights(
            self.workspace if self.stands_in else str(self.scratch.folder),
            self.backend,  # type: ignore[arg-type]
            read_only=recorded.read_only,
            allow_gpu=given.allow_gpu,
            allow_read=(*outside, *map(str, self.lent.borrowed)),
            python_path=(*map(str, self.lent.python_path), *map(self.path, recorded.python_path)),
            env=given.env,
            packages=given.packages,
        )
        if rights not in self.sandboxes:
            self.sandboxes[rights] = sandbox = await open_sandbox(
                rights,
                environ=self.environ,
                private=self.private,
                scratch=self.store.folder.with_name("scratch-read-only" if rights.read_only else "scratch"),
                readable=[self.store.folder, *filter(Path.exists, [self.source_store.folder])],
                stand_in=self.scratch.folder if self.stands_in else None,
                packages_in=self.scratch.source,
            )
            self.held.push_async_callback(sandbox.aclose)
            self.scratch.on_write.append(sandbox.accept_protected)
        return self.sandboxes[rights]

    async def follow_refs(self) -> None:
        """Move the copy's branches to the recorded commits, whoever made them. Cells can write to .git, so git is confined."""
        files = self.scratch.files
        if self.refs in (None, (files.head, files.refs)):
            return
        self.refs = files.head, files.refs
        commands = ref_commands(files, self.scratch.checkpoints.capture(self.scratch.folder))
        moves = [command for command in commands if " refs/stash" not in command]  # moving that one would add a stash
        # After a commit that a cell has made again the tree is the same, and what it staged since must stay.
        script = "\n".join([f"was={HEAD_TREE}", *moves, f'test "$was" = {HEAD_TREE} || git reset --quiet'])
        sandbox = await self.sandbox(Rights(self.workspace))
        await self.launcher.command(sandbox, script, cwd=self.seen_at, timeout_s=GIT_TIMEOUT_S)

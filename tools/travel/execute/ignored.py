"""What no checkpoint holds: history, ignored files and empty folders. The copy gets them as they are now."""

import os
from contextlib import suppress
from pathlib import Path

from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.forks import OUTPUTS, PreparedWorkspace, prepare_fork_workspace
from reprise.kernel_bridge.files.scan import CACHES, Scan
from reprise.tools.travel.execute.scratch import Scratch

MAX_COPIED_BYTES = 1 << 30


def supply(scratch: Scratch, private: list[Path]) -> tuple[PreparedWorkspace, list[str]]:
    """Also returns the ignored paths that may not be as the cells found them."""
    rights, began = scratch.setup.config.rights, scratch.began
    origin, online = Path(rights.workspace), rights.allow_net or rights.allow_hosts or rights.sandbox == "off"

    def made_by_cells(path: Path) -> bool:
        return began < disk.born_at(path) < scratch.ended

    def lends(path: Path) -> bool:
        """Read-only. What a run downloaded cannot be made again, and build output is lent if no cell wrote to it."""
        if not (path.is_dir() or path.is_symlink()):
            return path.lstat().st_size > disk.MAX_FILE_BYTES and not made_by_cells(path)
        if OUTPUTS.fullmatch(path.name):
            return path.name not in CACHES and all(p.lstat().st_ctime < began for p in (path, *path.rglob("*")))
        return bool(online) or not made_by_cells(path)

    commits = {id for _, saved in scratch.saves for id in (saved.head, *(saved.refs or {}).values())}
    lent = prepare_fork_workspace(
        origin, scratch.folder, scratch.files.head, scratch.files.refs, private, lends, commits
    )
    if not origin.is_dir():
        return lent, []
    scan = Scan(origin, private, {})
    folders = [path for path in scan.folders if disk.born_at(origin / path) < began]
    room_bytes = MAX_COPIED_BYTES
    for path in sorted([*folders, *(path for path in scan.ignored if not made_by_cells(origin / path))]):
        if room_bytes > 0 and not os.path.lexists(scratch.folder / path):
            room_bytes -= (origin / path).lstat().st_size
            _copy(origin, scratch.folder, path)
    # The rules of the session's start may not have ignored all that is ignored now.
    extra = scratch.checkpoints.changes(
        scratch.files.checkpoint, scratch.checkpoints.capture(scratch.folder).checkpoint
    )
    scratch.checkpoints.apply(scratch.folder, {path: None for path, (before, _) in extra.items() if not before})
    return lent, sorted(path for path in scan.ignored if (origin / path).lstat().st_ctime > began)


def _copy(origin: Path, into: Path, path: str) -> None:
    """A folder is made empty. What cannot be copied is left out: a cell that needs it then differs, and says so."""
    folder, name = (path, "") if (origin / path).is_dir() else os.path.split(path)
    with suppress(OSError), disk.enter(origin, folder) as source, disk.enter(into, folder, create=True) as target:
        if name:
            disk.create(target, name, os.lstat(name, dir_fd=source).st_mode, disk.read(source, name))

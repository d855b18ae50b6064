"""What a rewind does to a workspace: the tree's own later changes are undone, and everyone else's stay."""

import os
import shlex
import tempfile
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from reprise.events.kernel import FilesSaved
from reprise.events.views import KeptBecause
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.checkpoints import Blob, Capture, Changes, Checkpoints
from reprise.kernel_bridge.files.drafts import Change, on_disk
from reprise.projections.files import Files, path_key, path_of


class Undo(NamedTuple):
    changes: dict[str, Change]
    conflicts: list[str]
    kept: dict[str, KeptBecause]  # the paths that stay as they are although they changed
    uncaptured: list[str]  # the paths among the changes whose present content is in no checkpoint


class Stretch(NamedTuple):
    """From one checkpoint to a later one."""

    base: str
    end: str
    foreign: Collection[str]  # the keys of the paths that someone else changed in it


def undo(checkpoints: Checkpoints, workspace: Path, then: Files, then_s: float, now: Files | Capture) -> Undo:
    """The changes that take the workspace from `now` back to `then`, which was at the time `then_s`."""
    stretches = list(_stretches(then.later))
    needed = {checkpoint for stretch in stretches for checkpoint in (stretch.base, stretch.end)}
    checkpoints.require(then.checkpoint, *needed, cause=then.error)
    present = checkpoints.files(now.checkpoint)
    wanted, conflicts = _merge_back(checkpoints, present, stretches)

    hidden = {}
    if _ignore_files(present) != _ignore_files(wanted):
        hidden = _hidden(checkpoints, workspace, then, present)
    for path, blob in hidden.items():
        wanted.setdefault(path, None)
        if on_disk(workspace, path) == blob:
            present[path] = blob

    doomed = [path for path in present if not wanted[path]]
    unseen = _skipped(then, now)
    unseen.update(path for path in wanted.keys() - present.keys() if _is_file(workspace, path))  # ignored by now
    unseen.update(_ignored_then(checkpoints, present, wanted, doomed))
    restored = set(wanted.values())
    moved_in = {path for path in doomed if present[path] not in restored and _predates(workspace / path, then_s)}
    unsure = _unsure(then)
    stay = unseen | moved_in | (unsure & conflicts)

    kept: dict[str, KeptBecause] = dict.fromkeys(unsure, "unsure")
    kept.update(dict.fromkeys(moved_in, "moved_in"))
    kept.update(dict.fromkeys(unseen - set(map(path_of, then.skipped)), "unseen"))
    changes = {}
    for path, after in sorted(wanted.items()):
        if path not in stay and after != present.get(path):
            changes[path] = Change(present.get(path) or on_disk(workspace, path), after)
    uncaptured = [path for path, change in changes.items() if change.before and path in hidden]
    return Undo(changes, sorted(conflicts - stay), kept, uncaptured)


def _stretches(saves: list[FilesSaved]) -> Iterator[Stretch]:
    """Neighbouring checkpoints with no edit by anyone else are one stretch."""
    base = None
    for saved, following in zip(saves, [*saves[1:], None], strict=False):
        base = base or saved.base
        if saved.foreign or following is None or following.foreign:
            yield Stretch(base, saved.checkpoint, saved.foreign)
            base = None


def _merge_back(checkpoints: Checkpoints, present: Changes, stretches: list[Stretch]) -> tuple[Changes, set[str]]:
    """The files without the tree's changes, and the paths for which there is no such version.

    Each stretch is undone, last first, as a three-way merge with whatever others have done since.
    """
    wanted = dict(present)
    conflicts = set()
    for stretch in reversed(stretches):
        for path, (before, after) in checkpoints.changes(stretch.base, stretch.end).items():
            current = wanted.get(path)
            if path_key(path) in stretch.foreign or current == before:
                continue
            if current == after:
                wanted[path] = before
                continue
            merged = current and before and after and checkpoints.merge(after, current, before)
            if merged:
                wanted[path] = merged
            else:
                conflicts.add(path)
    return wanted, conflicts


def _skipped(then: Files, now: Files | Capture) -> set[str]:
    """The paths that some checkpoint could not take."""
    keys = {*then.skipped, *now.skipped}
    for saved in then.later:
        keys.update(saved.skipped or ())
    return set(map(path_of, keys))


def _unsure(then: Files) -> set[str]:
    """The paths that changed between cells only while a background process of the tree was running."""
    unsure: set[str] = set()
    sure = {".git"}
    for saved in then.later:
        paths = unsure if saved.unsure else sure
        paths.update(map(path_of, saved.foreign))
    return unsure - sure


def _is_file(workspace: Path, path: str) -> bool:
    """Whether a file is at this path, and not by way of a link that has taken the place of its folder."""
    return next(disk.obstacles(workspace, path), None) == path


def _ignore_files(files: Changes) -> Changes:
    return {path: blob for path, blob in files.items() if blob and os.path.basename(path) == ".gitignore"}


def _hidden(checkpoints: Checkpoints, workspace: Path, then: Files, present: Changes) -> dict[str, Blob]:
    """The files that only the tree has changed, and that it has since told git to ignore, as they were last seen."""
    others = set(present)
    for saved in then.later:
        others.update(map(path_of, saved.foreign))
    gone = checkpoints.departed([then.checkpoint, *(saved.checkpoint for saved in then.later)])
    return {path: blob for path, blob in gone.items() if path not in others and _is_file(workspace, path)}


def _ignored_then(checkpoints: Checkpoints, present: Changes, wanted: Changes, paths: list[str]) -> set[str]:
    """Those of these new paths that the earlier ignore files hid. They may have been there all along."""
    earlier = _ignore_files(wanted)
    if not earlier or earlier == _ignore_files(present):
        return set()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.apply(Path(folder), {path: present[path] for path in paths} | earlier)
        visible = checkpoints.files(checkpoints.capture(Path(folder)).checkpoint)
    return set(paths) - visible.keys() - earlier.keys()


def _predates(path: Path, then_s: float) -> bool:
    """Whether the file was both made and last written before that time, which after a move only a rename explains.

    After the clock was set back, the times prove nothing.
    """
    if not os.path.lexists(path):
        return False
    latest_s = max(disk.born_at(path), path.lstat().st_mtime)
    return latest_s + disk.TICK_S < then_s < time.time()


def moved_by_others(start: Files, now: Files | Capture) -> set[str]:
    """The refs that the tree has never moved. Putting those back would drop the user's own branches and commits."""
    refs = start.refs | {"HEAD": start.head}
    every = {*refs, *now.refs}
    own: set[str] = set()
    for saved in start.later:
        later = dict(refs if saved.refs is None else saved.refs, HEAD=saved.head)
        if ".git" not in saved.foreign:
            own.update(name for name, _ in refs.items() ^ later.items())
        every.update(later)
        refs = later
    return every - own


def ref_commands(then: Files, now: Files | Capture, leave: Collection[str] = ()) -> list[str]:
    """The shell commands that put a repository's refs back."""
    commands = []
    for name in sorted((then.refs | now.refs).keys() - leave):
        old = then.refs.get(name)
        if old is None:
            commands.append(["update-ref", "-d", name])
        elif old != now.refs.get(name):
            commands.append(["update-ref", name, old])
    if then.head and then.head != now.head and "HEAD" not in leave:
        if then.head.startswith("refs/"):
            commands.append(["symbolic-ref", "HEAD", then.head])
        else:
            commands.append(["update-ref", "--no-deref", "HEAD", then.head])
    return [shlex.join(["git", *words]) for words in commands]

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


def undo(checkpoints: Checkpoints, workspace: Path, then: Files, then_s: float, now: Files | Capture) -> Undo:
    """Each step is undone, last first, as a three-way merge with whatever others have done since."""
    steps = list(_steps(then.later))
    checkpoints.require(then.checkpoint, *{tree for step in steps for tree in step[:2]}, cause=then.error)
    present = checkpoints.files(now.checkpoint)
    wanted, conflicts = dict(present), set()
    for base, tree, foreign in reversed(steps):
        for path, (before, after) in checkpoints.changes(base, tree).items():
            if path_key(path) in foreign or (current := wanted.get(path)) == before:
                continue
            if current == after:
                wanted[path] = before
            elif current and before and after and (merged := checkpoints.merge(after, current, before)):
                wanted[path] = merged
            else:
                conflicts.add(path)
    hidden = _hidden(checkpoints, workspace, then, present) if _rules(present) != _rules(wanted) else {}
    wanted = dict.fromkeys(hidden) | wanted
    present |= {path: blob for path, blob in hidden.items() if on_disk(workspace, path) == blob}
    doomed = [path for path in present if not wanted[path]]
    unseen = {
        *(path_of(key) for saved in (then, now, *then.later) for key in saved.skipped or ()),
        *(path for path in wanted.keys() - present.keys() if _is_file(workspace, path)),  # ignored by now
        *_ignored_then(checkpoints, present, wanted, doomed),
    }
    restored = set(wanted.values())
    moved_in = {path for path in doomed if present[path] not in restored and _predates(workspace / path, then_s)}
    unsure, sure = (
        {path_of(key) for saved in then.later if saved.unsure == flag for key in saved.foreign}
        for flag in (True, False)
    )
    unsure -= {".git", *sure}
    stay = unseen | moved_in | (unsure & conflicts)
    kept: dict[str, KeptBecause] = dict.fromkeys(unsure, "unsure")
    kept.update(dict.fromkeys(moved_in, "moved_in"))
    kept.update(dict.fromkeys(unseen - set(map(path_of, then.skipped)), "unseen"))
    changes = {}
    for path, blob in sorted(wanted.items()):
        if path not in stay and blob != present.get(path):
            changes[path] = Change(present.get(path) or on_disk(workspace, path), blob)
    uncaptured = [path for path, change in changes.items() if change.before and path in hidden]
    return Undo(changes, sorted(conflicts - stay), kept, uncaptured)


def _steps(saves: list[FilesSaved]) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Neighbouring checkpoints with no edit by anyone else are one step."""
    start = None
    for saved, following in zip(saves, [*saves[1:], None], strict=False):
        start = start or saved.base
        if saved.foreign or following is None or following.foreign:
            yield start, saved.checkpoint, saved.foreign
            start = None


def _is_file(workspace: Path, path: str) -> bool:
    """Not by way of a link that has taken the place of its folder."""
    return next(disk.obstacles(workspace, path), None) == path


def _rules(files: Changes) -> Changes:
    return {path: blob for path, blob in files.items() if blob and os.path.basename(path) == ".gitignore"}


def _hidden(checkpoints: Checkpoints, workspace: Path, then: Files, present: Changes) -> dict[str, Blob]:
    """The files that only the tree has changed, and that it has since told git to ignore, as they were last seen."""
    others = {path_of(key) for saved in then.later for key in saved.foreign}.union(present)
    gone = checkpoints.departed([then.checkpoint, *(saved.checkpoint for saved in then.later)])
    return {path: blob for path, blob in gone.items() if path not in others and _is_file(workspace, path)}


def _ignored_then(checkpoints: Checkpoints, present: Changes, wanted: Changes, paths: list[str]) -> set[str]:
    """Those of these new paths that the earlier ignore files hid. They may have been there all along."""
    if not (rules := _rules(wanted)) or rules == _rules(present):
        return set()
    with tempfile.TemporaryDirectory() as folder:
        checkpoints.apply(Path(folder), {path: present[path] for path in paths} | rules)
        return set(paths) - checkpoints.files(checkpoints.capture(Path(folder)).checkpoint).keys() - rules.keys()


def _predates(path: Path, then_s: float) -> bool:
    """Only a rename keeps both times. After the clock was set back, they prove nothing."""
    return os.path.lexists(path) and max(disk.born_at(path), path.lstat().st_mtime) + disk.TICK_S < then_s < time.time()


def moved_by_others(start: Files, now: Files | Capture) -> set[str]:
    """The refs that the tree has never moved. Putting those back would drop the user's own branches and commits."""
    refs, own = start.refs | {"HEAD": start.head}, set[str]()
    for saved in start.later:
        new = (refs if saved.refs is None else saved.refs) | {"HEAD": saved.head}
        own |= set() if ".git" in saved.foreign else {name for name, _ in refs.items() ^ new.items()}
        refs = new
    return {"HEAD", *now.refs}.union(start.refs, *(saved.refs or () for saved in start.later)) - own


def ref_commands(then: Files, now: Files | Capture, leave: Collection[str] = ()) -> list[str]:
    """The shell commands that put a repository's refs back."""
    commands = []
    for name in sorted((then.refs | now.refs).keys() - leave):
        if (old := then.refs.get(name)) != now.refs.get(name):
            commands.append(["update-ref", name, old] if old else ["update-ref", "-d", name])
    if then.head and then.head != now.head and "HEAD" not in leave:
        how = ["symbolic-ref"] if then.head.startswith("refs/") else ["update-ref", "--no-deref"]
        commands.append([*how, "HEAD", then.head])
    return [shlex.join(["git", *words]) for words in commands]

"""Giving a fork a git repository of its own, with the origin's history.

The fork's git copies the objects, so none of the origin's config is obeyed and no file is shared.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import git, kinds
from reprise.kernel_bridge.sandbox import repository

ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
REF = re.compile(r"refs/(stash|(heads|tags)/[^\0- ]+)")
PACK_OPTIONS = ("--revs", "--non-empty", "--window=0", "--delta-base-offset", "--missing=allow-any")


def copy_history(origin: Path, into: Path, head: str, refs: Mapping[str, str], commits: Iterable[str]) -> list[str]:
    """Make a repository in `into` with these refs, and these other commits. Returns notes on what it lacks."""
    on_branch = REF.fullmatch(head)
    wanted = dict(refs)
    if not on_branch:
        wanted["HEAD"] = head
    if not all(map(REF.fullmatch, refs)) or not all(map(ID.fullmatch, wanted.values())):
        raise RepriseError("The checkpoint's git refs are damaged.")
    own = into / ".git"
    algorithm = "sha256" if any(len(id) == 64 for id in wanted.values()) else "sha1"
    git(own, "init", "--template=", f"--object-format={algorithm}")
    (own / "info").mkdir()

    parts: list[Path] | None = []
    if found := repository.locate(origin):
        shared, _ = found
        _copy_settings(shared, own)
        parts = _object_folders(shared)
    present = _copy_objects(parts or [], own, [*wanted.values(), *filter(ID.fullmatch, commits)])

    kept = {name: id for name, id in wanted.items() if id in present}
    if on_branch:
        git(own, "symbolic-ref", "HEAD", head)
    updates = b"".join(os.fsencode(f"update {name}\0{id}\0\0") for name, id in kept.items())
    git(own, "update-ref", "--no-deref", "--create-reflog", "-z", "--stdin", feed=updates)
    if head in kept or "HEAD" in kept:
        git(own, "read-tree", "HEAD")
    if parts is None:
        return ["The fork has no git history: the origin borrows its objects from another repository."]
    return [f"The fork lacks {name}: {id} is gone from the origin." for name, id in wanted.items() if name not in kept]


def _copy_settings(source: Path, own: Path) -> None:
    for name in ("info/exclude", "shallow"):
        if data := disk.read_optional(source, name):
            (own / name).write_bytes(data)
    config = disk.read_optional(source, "config")
    for key in ("user.name", "user.email"):  # without them, nothing could be committed
        value = git(own, "config", "--no-includes", "--file=-", key, feed=config, accept=128).strip()
        if value:
            git(own, "config", "--", key, os.fsdecode(value))


def _object_folders(source: Path) -> list[Path] | None:
    """The folders that hold a repository's objects, or None if it takes any from elsewhere.

    A cell can point the origin's objects at a repository that it may not read. So `info` is never among them.
    """
    if disk.read_optional(source, "objects/info/alternates"):
        return None
    parts = [part for part in (source / "objects").glob("*") if part.name != "info"]
    for part in parts:
        if any(path.is_symlink() for path in (part.parent, part, *part.glob("*"))):
            return None
    return parts


def _copy_objects(parts: list[Path], own: Path, ids: list[str]) -> dict[str, str]:
    """Pack these commits and all that they reach. Returns the kinds of those that exist."""
    alternates = own / "objects/info/alternates"
    with tempfile.TemporaryDirectory(dir=own) as view:
        for part in parts:
            Path(view, part.name).symlink_to(part)
        alternates.write_bytes(os.fsencode(view))
        present = kinds(own, ids)
        git(own, "pack-objects", *PACK_OPTIONS, own / "objects/pack/pack", feed=list(present))
        alternates.unlink()
    return present

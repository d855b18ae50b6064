"""Where a workspace's git state lives, and which of its files make the user's own git run a command."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

CONTROL_FILES = ("hooks", "config", "config.worktree", "commondir")


def locate(workspace: Path) -> tuple[Path, Path] | None:
    """The shared git folder and the workspace's own. One outside counts only if it points back: `.git` can lie."""
    dot_git = workspace / ".git"
    own = _follow(workspace, _text(dot_git).removeprefix("gitdir: ") or ".git")
    if not os.path.isdir(own):
        return None
    if own.parent.name == "worktrees" and _follow(own, _text(own / "gitdir")) == dot_git:
        shared = own.parent.parent
        return (shared, own) if (shared / "objects").is_dir() else None
    if workspace in own.parents:
        return own, own
    submodule = re.search(r"^\s*worktree = (.+)$", _text(own / "config"), re.MULTILINE)
    return (own, own) if submodule and _follow(own, submodule[1]) == workspace else None


def protected(workspace: Path, git: tuple[Path, Path] | None) -> list[Path]:
    """The paths that cells must leave as they are, whether they exist or not."""
    paths = [workspace / ".reprise"]
    if os.path.lexists(dot_git := workspace / ".git") and (git is None or git[0] != dot_git):
        paths.append(dot_git)
    if git:
        shared, own = git
        paths += [folder / name for folder in (shared, own) for name in CONTROL_FILES]
        paths += [own / "gitdir"] if own != shared else []
    targets = (Path(os.path.realpath(path)) for path in paths if path.is_symlink() and path != dot_git)
    return list(dict.fromkeys([*paths, *(path for path in targets if workspace in path.parents)]))


def related(shared: Path) -> Iterator[Path]:
    """The same files of the repository's submodules and other worktrees."""
    for top in ("modules", "worktrees"):
        for folder, children, files in os.walk(shared / top):
            if "HEAD" in files:
                children[:] = [child for child in children if child == "modules"]
                yield from (Path(folder, name) for name in CONTROL_FILES)


def _follow(start: Path, pointer: str) -> Path:
    return Path(os.path.realpath(start / pointer.replace("\0", "")))


def _text(path: Path) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, errors="replace") as file:
        return file.read(1 << 16).strip()

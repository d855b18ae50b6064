"""What a fork needs besides its files, for the project's tests to run there: history, and the ignored folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.history import copy_history
from reprise.kernel_bridge.files.ignores import CACHES
from reprise.kernel_bridge.files.scan import Scan

# A fork has to write its own of these, which a read-only link would prevent.
OUTPUTS = re.compile(r"\..*cache|\.reprise|\.next|build|dist|target|out|htmlcov|coverage|logs|tmp|" + "|".join(CACHES))


class PreparedWorkspace(NamedTuple):
    borrowed: list[Path]  # the origin's folders that the fork links to
    notes: list[str]
    python_path: list[Path]  # the fork's own copies of what a lent venv has installed as editable


def _shareable(path: Path) -> bool:
    return (path.is_dir() or path.is_symlink()) and not OUTPUTS.fullmatch(path.name)


@disk.reporting("set up the fork")
def prepare_fork_workspace(
    origin: Path,
    into: Path,
    head: str,
    refs: Mapping[str, str],
    exclude: Sequence[Path] = (),
    lends: Callable[[Path], bool] = _shareable,
    commits: Iterable[str] = (),
) -> PreparedWorkspace:
    """Give a folder that has just been checked out the origin's history, and links to the ignored folders that it `lends`.

    No folder that holds `into` or a path of `exclude` is lent. `commits` are copied too, and get no ref.
    """
    origin = origin.resolve()
    into = into.resolve()
    prepared = PreparedWorkspace([], [], [])
    if head:
        prepared.notes.extend(copy_history(origin, into, head, refs, commits))
    links = []
    for path in _lendable(origin, [into, *map(Path.resolve, exclude)], lends):
        try:
            _link(origin / path, into, path)
            links.append(path)
        except OSError as error:
            prepared.notes.append(f"{path} is not linked into the fork: {error.strerror}.")
    ignored = _have_ignored(into, links, has_repository=bool(head))
    for path in links:
        if path not in ignored:  # no rule ignored it yet at the time of the checkpoint
            (into / path).unlink()
        elif not (origin / path).is_symlink():  # a cell may have made a link, so it earns no access to its target
            prepared.borrowed.append(origin / path)
            prepared.python_path.extend(dict.fromkeys(into / source for source in _editable(origin, path)))
    return prepared


def _lendable(origin: Path, private: list[Path], lends: Callable[[Path], bool]) -> Iterator[Path]:
    if not origin.is_dir():
        return
    for name in sorted(Scan(origin, private, {}).ignored):
        folder = origin / name
        holds_private = any(path.is_relative_to(folder) for path in private)
        if not holds_private and "\n" not in name and lends(folder):
            yield Path(name)


def _link(target: Path, into: Path, path: Path) -> None:
    """Link to a folder of the origin. What is a link there becomes the same link here."""
    with disk.enter(into, os.path.dirname(path), create=True) as fd:
        os.symlink(os.readlink(target) if target.is_symlink() else target, path.name, dir_fd=fd)


def _have_ignored(into: Path, links: list[Path], has_repository: bool) -> set[Path]:
    """Keep the links out of the fork's commits and checkpoints. Returns the paths for which that holds."""
    if has_repository:
        with open(into / ".git/info/exclude", "ab") as file:
            for path in links:
                escaped = re.sub(rb"[][*?\\ ]", rb"\\\g<0>", bytes(path))
                file.write(b"\n/" + escaped + b"\n")
    elif links:
        return set(map(Path, Scan(into, (), {}).ignored))
    return set(links)


def _editable(origin: Path, venv: Path) -> Iterator[Path]:
    """The folders of the origin that a venv adds to Python's path, relative to the origin."""
    for pattern in ("*.pth", "__editable__*finder.py"):
        for file in sorted((origin / venv).glob(f"lib/python*/site-packages/{pattern}")):
            for line in _added_paths(origin, file):
                if not line.startswith("/") or "\0" in line:
                    continue
                path = Path(os.path.realpath(line.rstrip()))
                if path.is_relative_to(origin) and not path.is_relative_to(origin / venv):
                    yield path.relative_to(origin)


def _added_paths(origin: Path, file: Path) -> list[str]:
    text = os.fsdecode(disk.read_optional(origin, str(file.relative_to(origin))))
    if file.suffix == ".pth":
        return text.splitlines()
    packages = re.findall(r"'\w+': '(/[^']+)'", text)  # setuptools maps each package to its place
    return [os.path.dirname(package) for package in packages]

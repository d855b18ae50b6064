"""What a fork needs besides its files, for the project's tests to run there: history, and the ignored folders."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import git, kinds
from reprise.kernel_bridge.files.scan import CACHES, Scan
from reprise.kernel_bridge.sandbox import repository

# A fork has to write its own of these, which a read-only link would prevent.
OUTPUTS = re.compile(r"\..*cache|\.reprise|\.next|build|dist|target|out|htmlcov|coverage|logs|tmp|" + "|".join(CACHES))
ID = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
REF = re.compile(r"refs/(stash|(heads|tags)/[^\0- ]+)")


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
    """Call it after `checkout`. No folder that holds `into` or a path of `exclude` is lent. `commits` get no ref."""
    origin, into, private = origin.resolve(), into.resolve(), [path.resolve() for path in (into, *exclude)]
    done, links = PreparedWorkspace([], _copy_history(origin, into, head, refs, commits) if head else [], []), []
    for path in map(Path, sorted(Scan(origin, private, {}).ignored) if origin.is_dir() else ()):
        folder = origin / path
        if any(own.is_relative_to(folder) for own in private) or "\n" in str(path) or not lends(folder):
            continue
        try:
            with disk.enter(into, os.path.dirname(path), create=True) as fd:
                os.symlink(os.readlink(folder) if folder.is_symlink() else folder, path.name, dir_fd=fd)
            links.append(path)
        except OSError as error:
            done.notes.append(f"{path} is not linked into the fork: {error.strerror}.")
    if head:
        with open(into / ".git/info/exclude", "ab") as file:
            file.writelines(b"\n/" + re.sub(rb"[][*?\\ ]", rb"\\\g<0>", bytes(path)) + b"\n" for path in links)
    hidden = set(map(Path, Scan(into, (), {}).ignored) if links and not head else links)
    for path in links:
        if path not in hidden:  # no rule ignored it yet at the time of the checkpoint
            (into / path).unlink()
        elif not (origin / path).is_symlink():  # a cell may have made a link, so it earns no access to its target
            done.borrowed.append(origin / path)
            done.python_path.extend(dict.fromkeys(into / source for source in _editable(origin, path)))
    return done


def _copy_history(origin: Path, into: Path, head: str, refs: Mapping[str, str], commits: Iterable[str]) -> list[str]:
    """Objects are copied by the fork's git, so none of the origin's config is obeyed and no file is shared."""
    own, found = into / ".git", repository.locate(origin)
    wanted = dict(refs) if REF.fullmatch(head) else {**refs, "HEAD": head}
    if not all(map(REF.fullmatch, refs)) or not all(map(ID.fullmatch, wanted.values())):
        raise RepriseError("The checkpoint's git refs are damaged.")
    algorithm = "sha256" if any(len(id) == 64 for id in wanted.values()) else "sha1"
    git(own, "init", "--template=", f"--object-format={algorithm}")
    (own / "info").mkdir()
    for name in ("info/exclude", "shallow"):
        if found and (data := disk.read_optional(found[0], name)):
            (own / name).write_bytes(data)
    config = disk.read_optional(found[0], "config") if found else b""
    for key in ("user.name", "user.email"):  # without them, nothing could be committed
        if value := git(own, "config", "--no-includes", "--file=-", key, feed=config, accept=128).strip():
            git(own, "config", "--", key, os.fsdecode(value))
    # A cell can point the origin's objects at a repository that it may not read. So git sees them without `info`.
    parts = [part for part in (found[0] / "objects").glob("*") if part.name != "info"] if found else []
    paths = (path for part in parts for path in (part.parent, part, *part.glob("*")))
    foreign = found and (disk.read_optional(found[0], "objects/info/alternates") or any(map(Path.is_symlink, paths)))
    with tempfile.TemporaryDirectory(dir=own) as view:
        for part in () if foreign else parts:
            Path(view, part.name).symlink_to(part)
        (alternates := own / "objects/info/alternates").write_bytes(os.fsencode(view))
        present = kinds(own, [*wanted.values(), *filter(ID.fullmatch, commits)])
        options = "--revs", "--non-empty", "--window=0", "--delta-base-offset", "--missing=allow-any"
        git(own, "pack-objects", *options, own / "objects/pack/pack", feed=list(present))
        alternates.unlink()
    kept = {name: id for name, id in wanted.items() if id in present}
    if REF.fullmatch(head):
        git(own, "symbolic-ref", "HEAD", head)
    updates = b"".join(os.fsencode(f"update {name}\0{id}\0\0") for name, id in kept.items())
    git(own, "update-ref", "--no-deref", "--create-reflog", "-z", "--stdin", feed=updates)
    if head in kept or "HEAD" in kept:
        git(own, "read-tree", "HEAD")
    if foreign:
        return ["The fork has no git history: the origin borrows its objects from another repository."]
    return [f"The fork lacks {name}: {id} is gone from the origin." for name, id in wanted.items() if name not in kept]


def _editable(origin: Path, venv: Path) -> Iterator[Path]:
    """The folders of the origin that a venv adds to Python's path, relative to the origin."""
    for pattern in ("*.pth", "__editable__*finder.py"):
        for file in sorted((origin / venv).glob(f"lib/python*/site-packages/{pattern}")):
            text = os.fsdecode(disk.read_optional(origin, str(file.relative_to(origin))))
            packages = re.findall(r"'\w+': '(/[^']+)'", text)  # setuptools maps each package to its place
            for line in text.splitlines() if file.suffix == ".pth" else map(os.path.dirname, packages):
                if line.startswith("/") and "\0" not in line:
                    path = Path(os.path.realpath(line.rstrip()))
                    if path.is_relative_to(origin) and not path.is_relative_to(origin / venv):
                        yield path.relative_to(origin)

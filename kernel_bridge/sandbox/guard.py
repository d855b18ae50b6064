"""Undoes changes to protected paths that the back end could not stop: any under Landlock, new ones elsewhere."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from reprise.kernel_bridge.sandbox import contents, repository
from reprise.kernel_bridge.sandbox.contents import Contents, lstat

# All that a repository made by a cell may set. None of it runs a command.
HARMLESS_CONFIG = re.compile(
    rb'\s*(\[(core|user|init|commit|extensions|(branch|remote) "[\w./-]+")\]|(repositoryformatversion|filemode|bare'
    rb"|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf|name|email|defaultbranch|gpgsign|objectformat"
    rb"|refstorage|remote|merge|url|fetch) *=[^\\\r\n]*)?\s*",
    re.IGNORECASE,
)


class Guard:
    """`locked` paths are read-only to cells, so a change to one is the user's."""

    def __init__(self, workspace: Path, locked: Iterable[Path], keep_in: Path) -> None:
        self._workspace, self._keep_in = workspace, keep_in
        # Both are held open, so that an inode's number is not reused and a folder is found wherever it is moved.
        self._locked = {path: os.open(path, os.O_RDONLY | os.O_NONBLOCK) for path in locked}
        self._folders: dict[Path, int] = {}
        self.accept()

    def accept(self) -> None:
        """Take the protected paths as they are now for the user's own."""
        _close(self._folders)
        self._git = repository.locate(self._workspace)
        paths = repository.protected(self._workspace, self._git)
        paths += repository.related(self._git[0]) if self._git else []
        self._saved = {path: contents.read(path) for path in paths if not (path in self._locked and path.is_dir())}
        self._saved |= {path: contents.read(path) for path in self._unlocked()}
        roots = (self._workspace, *(self._git or ()))
        above = {folder for path in paths for folder in path.parents if any(map(folder.is_relative_to, roots))}
        self._folders = {folder: os.open(folder, os.O_RDONLY) for folder in sorted(above) if folder.is_dir()}
        self._fresh = None if self._git or self._workspace / ".git" in paths else self._workspace / ".git"
        self._watch()

    def close(self) -> None:
        _close(self._folders)
        _close(self._locked)

    def changed(self) -> bool:
        return self._stamps != self._stamp()

    def undo(self) -> list[str]:
        if not self.changed():
            return []
        for path in self._unlocked():
            # The user replaced it, but a cell may have written to it since: so only harmless news is taken.
            news = contents.new_lines(path, self._saved[path]) if path in self._saved else ()
            if all(map(HARMLESS_CONFIG.fullmatch, news)):
                self._saved[path] = contents.read(path)
        self._saved |= {path: contents.read(path) for path in self._locked if path in self._saved}
        reports = [report for folder in list(self._folders) for report in self._restore_folder(folder)]
        for path, saved in self._saved.items():
            if path.parent.is_dir() and not contents.same(path, saved):
                reports.append(self._replace(path, saved))
        reports += self._disarm(self._fresh) if self._fresh else []
        self._watch()
        return reports

    def _unlocked(self) -> list[Path]:
        """Replacing a path from outside, as `git config` does, lifts the mount that locked it."""
        replaced = [path for path, fd in self._locked.items() if not _holds(fd, path)]
        _close({path: self._locked.pop(path) for path in replaced})
        return replaced

    def _watch(self) -> None:
        # A folder's ctime covers new entries, so no check needs to list one.
        self._files = [name for path, saved in self._saved.items() for name in saved or [str(path)]]
        self._places = [str(path) for path in (*self._folders, *self._locked)]
        if self._fresh:
            self._files += [str(self._fresh / name) for name in repository.CONTROL_FILES]
            self._places.append(str(self._fresh))
        self._gone = {place for place in self._places if not lstat(place)}
        self._stamps = self._stamp()

    def _stamp(self) -> list[object]:
        changes = [(found := lstat(name)) and (found.st_ino, found.st_ctime_ns, found.st_size) for name in self._files]
        return [*changes, *map(_identity, self._places), *(os.fstat(fd).st_mode for fd in self._folders.values())]

    def _restore_folder(self, folder: Path) -> Iterator[str]:
        fd = self._folders[folder]
        held = os.fstat(fd)
        if held.st_uid == os.getuid() and ~held.st_mode & stat.S_IRWXU:  # or a chmod would defeat the undoing
            os.fchmod(fd, held.st_mode | stat.S_IRWXU)
        if _holds(fd, folder):
            return
        moved_to = Path(os.path.realpath(f"/proc/self/fd/{fd}"))
        if folder != self._workspace and folder.parent.is_dir() and _holds(fd, moved_to):
            parked = folder.with_name(f".reprise-{os.urandom(6).hex()}")  # it may be inside what took its place
            shutil.move(moved_to, parked)
            kept = self._keep(folder)
            parked.rename(folder)
            yield f"{folder} is protected, so it was moved back from {moved_to}{kept}."
        elif folder.is_symlink() or folder.is_file():
            yield self._replace(folder, {})
        elif folder.is_dir():  # deleted and made anew; the files in it are restored one by one
            self._folders[folder] = os.open(folder, os.O_RDONLY)
            os.close(fd)
        elif self._git and folder == self._git[0] and str(folder) not in self._gone:
            yield f"{folder} was deleted and cannot be restored."

    def _disarm(self, git: Path) -> Iterator[str]:
        """`git init` in a plain folder may stay, but with nothing in it that the user's git would run."""
        if git.is_symlink() or git.is_file():
            yield self._replace(git, {})
        elif git.is_dir():
            git.chmod(git.stat().st_mode | stat.S_IRWXU)
        for path in (git / name for name in repository.CONTROL_FILES):
            if not (found := lstat(path)):
                continue
            if path.name == "hooks" and stat.S_ISDIR(found.st_mode):
                path.chmod(found.st_mode | stat.S_IRWXU)
                yield from (self._replace(hook, {}) for hook in sorted(path.iterdir()) if hook.suffix != ".sample")
            elif path.name == "config" and stat.S_ISREG(found.st_mode) and found.st_size < 1 << 16:
                path.chmod(found.st_mode | stat.S_IRUSR)
                lines = path.read_bytes().split(b"\n")
                if (harmless := list(filter(HARMLESS_CONFIG.fullmatch, lines))) != lines:
                    yield self._replace(path, {str(path): (found.st_mode, b"\n".join(harmless))})
            else:
                yield self._replace(path, {})

    def _replace(self, path: Path, saved: Contents) -> str:
        kept = self._keep(path)
        contents.write(saved)
        return f"{path} is protected, so the change to it was undone{kept}."

    def _keep(self, path: Path) -> str:
        if not (found := lstat(path)):
            return ""
        if stat.S_ISDIR(found.st_mode):
            path.chmod(found.st_mode | stat.S_IRWXU)
        self._keep_in.mkdir(parents=True, exist_ok=True)
        return f"; what was there is kept as {shutil.move(path, Path(tempfile.mkdtemp(dir=self._keep_in), path.name))}"


def _identity(path: str | Path) -> tuple[int, int] | None:
    return (found.st_dev, found.st_ino) if (found := lstat(path)) else None


def _holds(fd: int, path: Path) -> bool:
    return (found := lstat(path)) is not None and os.path.samestat(found, os.fstat(fd))


def _close(held: dict[Path, int]) -> None:
    while held:
        os.close(held.popitem()[1])

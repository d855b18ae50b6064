"""Undoes changes to protected paths that the back end could not stop: any under Landlock, new ones elsewhere."""

import os
import re
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from reprise.kernel_bridge.sandbox import contents, repository
from reprise.kernel_bridge.sandbox.contents import Contents, lstat

# All that a repository made by a cell may set. None of it runs a command.
HARMLESS_CONFIG = re.compile(
    rb'\s*(\[(core|user|init|commit|extensions|(branch|remote) "[\w./-]+")\]'
    rb"|(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode"
    rb"|symlinks|autocrlf|name|email|defaultbranch|gpgsign|objectformat"
    rb"|refstorage|remote|merge|url|fetch) *=[^\\\r\n]*)?\s*",
    re.IGNORECASE,
)
MAX_CONFIG_BYTES = 1 << 16


class Guard:
    """Remembers a workspace's protected paths, and puts them back.

    `locked` paths are read-only to cells, so a change to one is the user's. What is undone is kept
    in `keep_in`. Each report is one sentence for the model and the user.
    """

    def __init__(self, workspace: Path, locked: Iterable[Path], keep_in: Path) -> None:
        self._workspace = workspace
        self._keep_in = keep_in
        # Both are held open, so that an inode's number is not reused and a folder is found wherever
        # it is moved.
        self._locked = {path: os.open(path, os.O_RDONLY | os.O_NONBLOCK) for path in locked}
        self._folders: dict[Path, int] = {}  # those above the protected paths
        self._saved: dict[Path, Contents] = {}
        self._git: repository.GitFolders | None = None
        self._fresh: Path | None = None  # where a cell could make a repository, if there is none
        self.accept()

    def accept(self) -> None:
        """Take the protected paths as they are now for the user's own."""
        _close(self._folders)
        self._git = repository.locate(self._workspace)
        paths = repository.protected(self._workspace, self._git)
        if self._git:
            paths += repository.related(self._git.shared)

        self._save(paths)
        for folder in self._folders_above(paths):
            if folder.is_dir():
                self._folders[folder] = os.open(folder, os.O_RDONLY)

        dot_git = self._workspace / ".git"
        self._fresh = None
        if not self._git and dot_git not in paths:
            self._fresh = dot_git
        self._watch()

    def close(self) -> None:
        _close(self._folders)
        _close(self._locked)

    def changed(self) -> bool:
        """Whether anything protected may have changed. It reads no file."""
        return self._stamps != self._stamp()

    def undo(self) -> list[str]:
        """Put back whatever a cell has changed, with a report for each change."""
        if not self.changed():
            return []
        self._accept_users_changes()
        reports: list[str] = []
        for folder in list(self._folders):
            reports += self._restore_folder(folder)
        for path, saved in self._saved.items():
            if path.parent.is_dir() and not contents.same(path, saved):
                reports.append(self._replace(path, saved))
        if self._fresh:
            reports += self._disarm(self._fresh)
        self._watch()
        return reports

    def _save(self, paths: Sequence[Path]) -> None:
        saved = {}
        for path in paths:
            is_locked_folder = path in self._locked and path.is_dir()
            if not is_locked_folder:
                saved[path] = contents.read(path)
        for path in self._release_replaced():
            saved[path] = contents.read(path)
        self._saved = saved

    def _folders_above(self, paths: Sequence[Path]) -> list[Path]:
        """The folders of the workspace and the repository that lead to these paths, outermost first."""
        roots = [self._workspace]
        if self._git:
            roots += self._git
        above = set()
        for path in paths:
            for folder in path.parents:
                if any(map(folder.is_relative_to, roots)):
                    above.add(folder)
        return sorted(above)

    def _accept_users_changes(self) -> None:
        for path in self._release_replaced():
            # The user replaced it, but a cell may have written to it since: so only harmless news is taken.
            if path in self._saved:
                news = contents.new_lines(path, self._saved[path])
                if not all(map(HARMLESS_CONFIG.fullmatch, news)):
                    continue
            self._saved[path] = contents.read(path)
        for path in self._locked:
            if path in self._saved:
                self._saved[path] = contents.read(path)

    def _release_replaced(self) -> list[Path]:
        """Forget the locks that no longer hold, and return their paths.

        Replacing a path from outside, as `git config` does, lifts the mount that locked it.
        """
        replaced = [path for path, fd in self._locked.items() if not _holds(fd, path)]
        for path in replaced:
            os.close(self._locked.pop(path))
        return replaced

    def _watch(self) -> None:
        """Choose what `changed` looks at. A folder's ctime covers new entries, so none needs listing."""
        self._files: list[str] = []
        for path, saved in self._saved.items():
            self._files += saved or [str(path)]
        self._places = [str(path) for path in (*self._folders, *self._locked)]
        if self._fresh:
            self._files += [str(self._fresh / name) for name in repository.CONTROL_FILES]
            self._places.append(str(self._fresh))
        self._gone = {place for place in self._places if not lstat(place)}
        self._stamps = self._stamp()

    def _stamp(self) -> list[object]:
        versions = map(_version, self._files)
        identities = map(_identity, self._places)
        modes = [os.fstat(fd).st_mode for fd in self._folders.values()]
        return [*versions, *identities, *modes]

    def _restore_folder(self, folder: Path) -> Iterator[str]:
        fd = self._folders[folder]
        held = os.fstat(fd)
        lacks_rights = held.st_mode & stat.S_IRWXU != stat.S_IRWXU
        if held.st_uid == os.getuid() and lacks_rights:  # or a chmod would defeat the undoing
            os.fchmod(fd, held.st_mode | stat.S_IRWXU)
        if _holds(fd, folder):
            return
        moved_to = Path(os.path.realpath(f"/proc/self/fd/{fd}"))
        if folder != self._workspace and folder.parent.is_dir() and _holds(fd, moved_to):
            yield self._move_back(folder, moved_to)
        elif folder.is_symlink() or folder.is_file():
            yield self._replace(folder, {})
        elif folder.is_dir():  # deleted and made anew; the files in it are restored one by one
            self._folders[folder] = os.open(folder, os.O_RDONLY)
            os.close(fd)
        elif self._git and folder == self._git.shared and str(folder) not in self._gone:
            yield f"{folder} was deleted and cannot be restored."

    def _move_back(self, folder: Path, moved_to: Path) -> str:
        # It is parked first, as it may be inside what took its place.
        parked = folder.with_name(f".reprise-{os.urandom(6).hex()}")
        shutil.move(moved_to, parked)
        kept = self._keep(folder)
        parked.rename(folder)
        return f"{folder} is protected, so it was moved back from {moved_to}{kept}."

    def _disarm(self, git: Path) -> Iterator[str]:
        """Remove from a repository that a cell made all that the user's git would run. The rest may stay."""
        if git.is_symlink() or git.is_file():
            yield self._replace(git, {})
        elif git.is_dir():
            git.chmod(git.stat().st_mode | stat.S_IRWXU)
        for name in repository.CONTROL_FILES:
            path = git / name
            status = lstat(path)
            if not status:
                continue
            mode = status.st_mode
            if name == "hooks" and stat.S_ISDIR(mode):
                yield from self._disarm_hooks(path, mode)
            elif name == "config" and stat.S_ISREG(mode) and status.st_size < MAX_CONFIG_BYTES:
                yield from self._disarm_config(path, mode)
            else:
                yield self._replace(path, {})

    def _disarm_hooks(self, hooks: Path, mode: int) -> Iterator[str]:
        hooks.chmod(mode | stat.S_IRWXU)
        for hook in sorted(hooks.iterdir()):
            if hook.suffix != ".sample":
                yield self._replace(hook, {})

    def _disarm_config(self, config: Path, mode: int) -> Iterator[str]:
        config.chmod(mode | stat.S_IRUSR)
        lines = config.read_bytes().split(b"\n")
        harmless = [line for line in lines if HARMLESS_CONFIG.fullmatch(line)]
        if harmless != lines:
            text = b"\n".join(harmless)
            yield self._replace(config, {str(config): (mode, text)})

    def _replace(self, path: Path, saved: Contents) -> str:
        kept = self._keep(path)
        contents.write(saved)
        return f"{path} is protected, so the change to it was undone{kept}."

    def _keep(self, path: Path) -> str:
        """Move whatever is at a path out of the way. Returns the clause of a report that says where to."""
        status = lstat(path)
        if not status:
            return ""
        if stat.S_ISDIR(status.st_mode):
            path.chmod(status.st_mode | stat.S_IRWXU)
        self._keep_in.mkdir(parents=True, exist_ok=True)
        folder = tempfile.mkdtemp(dir=self._keep_in)
        kept = shutil.move(path, Path(folder, path.name))
        return f"; what was there is kept as {kept}"


def _version(path: str) -> tuple[int, int, int] | None:
    status = lstat(path)
    if not status:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size


def _identity(path: str) -> tuple[int, int] | None:
    status = lstat(path)
    if not status:
        return None
    return status.st_dev, status.st_ino


def _holds(fd: int, path: Path) -> bool:
    """Whether the file at a path is the one that is held open."""
    status = lstat(path)
    return status is not None and os.path.samestat(status, os.fstat(fd))


def _close(held: dict[Path, int]) -> None:
    while held:
        _, fd = held.popitem()
        os.close(fd)

"""A project's H. Each call reads it afresh."""

import contextlib
from collections.abc import Iterator
from typing import get_args

from reprise.events.errors import UsageError
from reprise.events.harness import Edit, Kind, Scope
from reprise.events.home import Home
from reprise.tools.api.arguments import StrPath
from reprise.tools.client.calling import connect
from reprise.tools.client.harness import Change, Entry, ProjectHarness
from reprise.tools.client.surroundings import existing_folder


def _check_choice(value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise UsageError(f"{value!r} is not one of {', '.join(choices)}")


class Harness:
    """The harness of the project at `cwd`. Changes are the user's, so they apply at once. Each returns its event id."""

    def __init__(self, cwd: StrPath = ".") -> None:
        self._home = Home.find()
        self._folder = existing_folder(cwd)

    @contextlib.contextmanager
    def _open(self) -> Iterator[ProjectHarness]:
        with connect(self._home) as client:
            yield ProjectHarness(client, self._folder)

    def entries(self, at: int | None = None) -> list[Entry]:
        """Return the accepted entries of the project and the user, now or just after that event."""
        with self._open() as project:
            return project.entries(at)

    def get(self, kind: Kind, name: str) -> Entry:
        with self._open() as project:
            return project.find(kind, name)

    def history(self) -> list[Change]:
        with self._open() as project:
            return project.history()

    def add(
        self, kind: Kind, name: str, content: str, *, description: str = "", pin: bool = False, scope: Scope = "project"
    ) -> int:
        """Make a new entry, for this project or for all of the user's."""
        _check_choice(kind, get_args(Kind))
        _check_choice(scope, get_args(Scope))
        with self._open() as project:
            return project.add(Edit(kind, name, content, description, pin, scope)).id

    def update(self, kind: Kind, name: str, content: str | None) -> int:
        """Replace an entry's content. None removes the entry."""
        with self._open() as project:
            return project.edit(project.find(kind, name), content=content).id

    def judge(self, change: int, *, accept: bool, reason: str = "") -> int:
        """Approve or reject a change that an agent proposed."""
        with self._open() as project:
            return project.judge(change, accept, reason).id

    def rollback(self, event: int) -> int:
        """Make the project's entries what they were at that event."""
        with self._open() as project:
            return project.rollback(event).id

    def revert(self, change: int) -> int:
        """Undo one change, and keep the later ones."""
        with self._open() as project:
            return project.revert(change).id

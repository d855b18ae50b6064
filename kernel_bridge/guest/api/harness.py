"""The harness H as a cell sees it."""

import builtins
import linecache
import sys
import types
from typing import Any

from IPython.core.interactiveshell import InteractiveShell

from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.files import edit, view

_versions_read: dict[tuple[str, str], int] = {}


class Entry:
    """`.kind`, `.name`, `.content`, `.description`, `.pinned`, `.scope` and `.version`."""

    def __init__(
        self, kind: str, name: str, content: str, description: str, pinned: bool, scope: str, version: int
    ) -> None:
        self.kind, self.name, self.description, self._content = kind, name, description, content
        self.pinned, self.scope, self.version = pinned, scope, version

    @property
    def content(self) -> str:
        self._content = self._content or Entries(self.kind).get(self.name).content
        return self._content

    def __repr__(self) -> str:
        return f"<{self.kind} {self.name!r}{' pinned' * self.pinned}: {(self._content or self.description)[:300]!r}>"


def _read(**query: Any) -> list[Entry]:
    return [Entry(**fields) for fields in host.call("read_harness", **query)]


class Entries:
    """The entries of one kind. A change is checked at once and seen by this agent tree. It reaches other sessions only
    after a review, at the end of the turn. Pinned entries and those in user scope are the user's alone."""

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def create(self, name: str, content: str, description: str = "") -> str:
        return self._edit("create", name, content=content, description=description)

    def get(self, name: str) -> Entry:
        for entry in _read(kind=self.kind, name=name):
            _versions_read[self.kind, name] = entry.version
            return entry
        raise KeyError(f"there is no {self.kind} {name!r}")

    def update(self, name: str, content: str, description: str | None = None, version: int | None = None) -> str:
        """Replace the content, unless the entry has changed since you last got it, or since `version`."""
        version = _versions_read.get((self.kind, name)) if version is None else version
        return self._edit("update", name, content=content, description=description, version=version)

    def delete(self, name: str) -> str:
        return self._edit("delete", name)

    def list(self) -> builtins.list[Entry]:
        return _read(kind=self.kind)

    def _edit(self, op: str, name: str, **fields: Any) -> str:
        change = host.call("edit_harness", op=op, kind=self.kind, name=name, **fields)
        _versions_read.pop((self.kind, name), None)
        skills._fresh.clear()
        return f"{op}d {self.kind} {name}, as part of change {change}"


class Harness:
    """What you keep for later sessions of this project. Each kind has create, get, update, delete and list.

    harness.memory   facts; the relevant ones are shown at the start of a session
    harness.prompts  standing instructions, shown in every session
    harness.agents   instructions for rlm(task, agent=NAME), after an optional YAML header between --- lines
                     that sets model, effort, max_cost or read_only
    harness.skills   Python source, used as skills.NAME. Its doctests must pass, with the workspace read-only
    """

    memory, prompts, agents, skills = Entries("memory"), Entries("prompt"), Entries("agent"), Entries("skill")

    def search(self, query: str, limit: int = 10) -> list[Entry]:
        """The entries of any kind that best match these words."""
        return _read(query=query, limit=limit)


class Skill(types.ModuleType):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        function = next(filter(callable, map(vars(self).get, (self.__name__, "main", "run"))), None)
        if function is None:
            raise TypeError(f"skills.{self.__name__} is a module: call one of its functions")
        return function(*arguments, **options)


class Skills:
    """skills.NAME is the module made from that entry of harness.skills. It can use rlm, llm and the other preloaded
    names. Calling the module calls its function of the same name."""

    def __init__(self) -> None:
        self._loaded: dict[str, tuple[str, Skill]] = {}
        self._fresh: dict[str, int] = {}  # name: the cell in which it was last seen to be in H

    def __getattr__(self, name: str) -> Skill:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._fresh.get(name) != _cells_run():
            found = _read(kind="skill", name=name)
            if not found:
                raise AttributeError(f"there is no skill {name!r}: see harness.skills.list()")
            if self._loaded.get(name, ("",))[0] != found[0].content:
                self._loaded[name] = found[0].content, _load(name, found[0].content)
            self._fresh[name] = _cells_run()
        return self._loaded[name][1]

    def __dir__(self) -> list[str]:
        return [entry.name for entry in harness.skills.list()]

    def _test(self, name: str) -> None:
        import doctest

        module, runner = getattr(self, name), doctest.DocTestRunner(optionflags=doctest.ELLIPSIS, verbose=False)
        for test in doctest.DocTestFinder().find(module, name, module=module):
            runner.run(test, out=sys.stdout.write)
        if runner.failures:
            raise AssertionError(f"{runner.failures} of {runner.tries} examples failed")


def _cells_run() -> int:
    return InteractiveShell.instance().execution_count


def _load(name: str, source: str) -> Skill:
    from reprise.kernel_bridge.guest.api import NAMES

    module, file = Skill(name), f"<skill {name}>"
    vars(module).update({key: value for key, value in NAMES.items() if key != "context"}, edit=edit, view=view)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)  # for tracebacks
    exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    return module


def refine(instructions: str = "") -> None:
    """Once this cell has ended, have the refiner study this session and propose changes to the harness. You carry on
    meanwhile, and get a notice of what changed."""
    host.call("refine", instructions=instructions)


harness, skills = Harness(), Skills()

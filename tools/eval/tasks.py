"""Reading a task file, and refusing a bad one before anything is spent."""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from reprise.events.commands import check_prompt
from reprise.events.errors import UsageError
from reprise.events.text import read_text
from reprise.tools.eval import environments, sources
from reprise.tools.eval.benchmarks import SCORERS, convert
from reprise.tools.eval.files import pack


class Task(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    id: str | int
    prompt: str
    files: str | None = None
    context: str | None = None
    context_text: str | None = None
    expect: str | int | float | None = None
    scorer: str | None = None
    check: str | None = None
    gate: tuple[str, ...] | str = ()
    environment: dict[str, Any] | None = None


def digest(*values: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(values, order="sorted")).hexdigest()[:16]


def secrets(source: str, suite: list[Task]) -> list[Path]:
    """What lies beside a task file may be its checks or its generator, and its repository has a copy."""
    named = filter(Path.exists, map(Path, {source, *(task.environment["file"] for task in suite if task.environment)}))
    files = [file for path in named for file in (path.absolute(), path.resolve())]
    near = [path for file in files for path in (file, file.parent, *(above / ".git" for above in file.parents))]
    return list(filter(Path.exists, near + (sources.hub_caches() if source.startswith(sources.HUB) else [])))


def context_of(task: Task) -> str | None:
    return read_text(Path(task.context)) if task.context else task.context_text


def _checked(task: Task, folder: Path, secret: list[Path]) -> Task:
    check_prompt(task.prompt)
    gate = (task.gate,) if isinstance(task.gate, str) else task.gate
    files, context = (None if name is None else str((folder / name).resolve()) for name in (task.files, task.context))
    environment = None if task.environment is None else environments.check(task.environment, folder)
    secret = [*secret, Path(environment["file"])] if environment else secret
    exposed = any(path.is_relative_to(shown) for path in secret for shown in (files, context) if shown)
    linked = files and (Path(files, ".git").is_file() or Path(files, ".git").is_symlink())
    faults = {
        "a command is empty": any(not command.strip() for command in (*gate, task.check) if command is not None),
        "give `expect` or `check`, so that it can be scored": task.expect is None and not (task.check or environment),
        "put `expect` in quotes: it is compared as text, and 2.50 would become 2.5": isinstance(task.expect, float),
        "give `context` or `context_text`, not both": context and task.context_text is not None,
        f"`scorer` must be one of {', '.join(SCORERS)}": task.scorer not in (None, *SCORERS),
        f"`files` names {files}, which is not a folder": files and not Path(files).is_dir(),
        f"{files} is a linked git worktree, so attempts would share its repository": linked,
        "`files` or `context` would show the agent the answers: the task file, the environment or --out": exposed,
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise UsageError(fault)
    return replace(task, files=files, context=context, gate=gate, environment=environment)


def load(source: str, out: Path) -> tuple[list[Task], dict[str, str]]:
    """The tasks in order, with their paths made absolute, and by id a digest of what each says and holds."""
    path, tasks, prints = Path(source), list[Task](), dict[str, str]()
    for number, row in sources.read_rows(source):
        try:
            task = _checked(msgspec.convert(convert(row), Task), path.parent, [path.resolve(), out])
            if str(task.id) in prints:
                raise UsageError(f"an earlier task has the id {task.id!r}")
            placeless = replace(task, files=None, context=None, environment=(task.environment or {}) | {"file": ""})
            prints[str(task.id)] = digest(placeless, pack(task.files), context_of(task))
        except (UsageError, ValueError, OSError) as error:
            raise UsageError(f"{source}, line {number}: {error}") from None
        tasks.append(task)
    if not tasks:
        raise UsageError(f"{source} holds no task")
    return tasks, prints

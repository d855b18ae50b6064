"""Reading a task file, and refusing a bad one before anything is spent."""

import functools
import hashlib
import io
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from reprise.events.errors import UsageError
from reprise.events.text import read_text
from reprise.tools import sessions
from reprise.tools.eval import environments, formats

MAX_FILES_BYTES = 1 << 30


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


@functools.lru_cache(maxsize=1)
def pack(folder: str) -> bytes:
    """The same bytes for the same content. Links stay links, so none brings in a file from outside."""
    packed = io.BytesIO()

    def plain(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if packed.tell() + entry.size > MAX_FILES_BYTES:
            raise UsageError(f"{folder} holds over {MAX_FILES_BYTES >> 30} GB: share large data with --allow-read")
        entry.uid, entry.gid, entry.uname, entry.gname, entry.mtime = 0, 0, "", "", 10**9
        return None if entry.name.endswith("/__pycache__") else entry

    with tarfile.open(fileobj=packed, mode="w") as archive:
        archive.add(folder, ".", filter=plain)
    return packed.getvalue()


def fingerprint(task: Task) -> str:
    """Of what the task says and holds, wherever its files lie."""
    placeless = replace(
        task, files=None, context=None, environment=task.environment and task.environment | {"file": ""}
    )
    return digest(placeless, task.files and pack(task.files), context_of(task))


def secret_paths(source: str, suite: list[Task]) -> list[Path]:
    """What lies beside a task file may be its checks or its generator, and its repository has a copy."""
    names = {source, *(task.environment["file"] for task in suite if task.environment)}
    files = [
        file for name in sorted(names) if Path(name).exists() for file in (Path(name).absolute(), Path(name).resolve())
    ]
    near = [path for file in files for path in (file, file.parent, *(above / ".git" for above in file.parents))]
    if source.startswith(formats.HUB):  # cells may read the hub's cache, for its models
        near += Path(formats.from_extra("huggingface_hub.constants", "hub").HF_HUB_CACHE).glob("datasets--*")
        near.append(Path(formats.from_extra("datasets.config", "hub").HF_DATASETS_CACHE))
    return list(filter(Path.exists, near))


def context_of(task: Task) -> str | None:
    return read_text(Path(task.context)) if task.context else task.context_text


def _lines(source: str) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(read_text(Path(source)).split("\n"), 1):
        try:
            if line.strip():
                yield number, msgspec.json.decode(line, type=dict)
        except (msgspec.DecodeError, RecursionError) as error:
            raise UsageError(f"{source}, line {number}: {error}") from None


def _checked(task: Task, folder: Path, secret: list[Path]) -> Task:
    sessions.prompt(task.prompt)
    gates = (task.gate,) if isinstance(task.gate, str) else task.gate
    files, context = (None if name is None else (folder / name).resolve() for name in (task.files, task.context))
    environment = None if task.environment is None else environments.check(task.environment, folder)
    secret = [*secret, Path(environment["file"])] if environment else secret
    unscored = task.expect is None and task.check is None and task.environment is None
    faults = {
        "`id` is empty": not str(task.id).strip(),
        "give `expect`, `check` or `environment`, so that it can be scored": unscored,
        "a command is empty": any(not command.strip() for command in (*gates, task.check) if command is not None),
        "give `context` or `context_text`, not both": context and task.context_text is not None,
        f"`scorer` must be one of {', '.join(formats.SCORERS)}": task.scorer not in (None, *formats.SCORERS),
        "`scorer` needs `expect`": task.scorer and task.expect is None,
        f"`files` names {files}, which is not a folder": files and not files.is_dir(),
        f"{files} is a linked git worktree, so attempts would share its repository": files
        and ((files / ".git").is_file() or (files / ".git").is_symlink()),
        "`files` or `context` holds the task file, the environment or --out, which would show the agent the answers": any(
            path.is_relative_to(shown) for path in secret for shown in (files, context) if shown
        ),
    }
    if fault := next((fault for fault, found in faults.items() if found), None):
        raise UsageError(fault)
    return replace(
        task, files=files and str(files), context=context and str(context), gate=gates, environment=environment
    )


def load(source: str, out: Path) -> tuple[list[Task], dict[str, str]]:
    """The tasks in order, with their paths made absolute, and each one's fingerprint by its id."""
    path, tasks, prints = Path(source), list[Task](), dict[str, str]()
    for number, row in formats.read_rows(source) or _lines(source):
        try:
            task = _checked(msgspec.convert(formats.convert(row), Task), path.parent, [path.resolve(), out])
            if str(task.id) in prints:
                raise UsageError(f"an earlier task has the id {task.id!r}")
            prints[str(task.id)] = fingerprint(task)
        except (UsageError, ValueError, OSError) as error:
            raise UsageError(f"{source}, line {number}: {error}") from None
        tasks.append(task)
    if not tasks:
        raise UsageError(f"{source} holds no task")
    return tasks, prints

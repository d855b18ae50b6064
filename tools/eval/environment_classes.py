"""Finding, loading and checking the class that a task names as its environment."""

import contextlib
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from reprise.events.errors import RepriseError, UsageError
from reprise.events.text import read_text
from reprise.tools.eval import arc


class EnvironmentSpec(msgspec.Struct, forbid_unknown_fields=True):
    """A task's `environment`, as the user writes it."""

    file: str = ""
    name: str = msgspec.field(name="class", default="")
    arc: str = ""
    options: dict[str, Any] = {}


def resolve(task_environment: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Check a task's `environment`, and return it with the source in it, so that a worker needs no file.

    The result has `file`, `class`, `source` and `options`. That of an ARC game also has `baselines`.
    """
    try:
        spec = msgspec.convert(task_environment, EnvironmentSpec)
    except msgspec.ValidationError as error:
        raise UsageError(f"`environment` is wrong: {error}") from None
    environment = _locate(spec, folder)
    file = environment["file"]
    environment["source"] = read_text(Path(file))
    environment["options"] = spec.options
    try:
        with loaded(environment) as cls:
            inspect.signature(cls).bind(**spec.options)
    except (Exception, SystemExit) as error:
        raise UsageError(f"the environment cannot be used: {describe_error(error, file)}") from None
    return environment


def _locate(spec: EnvironmentSpec, folder: Path) -> dict[str, Any]:
    if spec.arc and not spec.file and not spec.name:
        return arc.read_game(folder / spec.arc)
    if spec.file and spec.name and not spec.arc:
        file = (folder / spec.file).resolve()
        return {"file": str(file), "class": spec.name}
    raise UsageError("`environment` needs either `file` and `class`, or `arc`")


def describe_error(error: BaseException, file: str) -> str:
    """Returns the error on one line, with the last place in the user's file that it passed."""
    place = Path(file).name
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    if lines:
        place += f", line {lines[-1]}"
    message = str(error)
    if not isinstance(error, RepriseError):
        message = f"{type(error).__name__}: {message}"
    return f"{place}: {' '.join(message.split())}"


@contextlib.contextmanager
def loaded(environment: dict[str, Any]) -> Iterator[Any]:
    """Gives the class, from a module of its own: not even a global passes from one attempt to the next."""
    module = ModuleType(f"environment_{os.urandom(8).hex()}")
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up by name
    try:
        code = compile(environment["source"], environment["file"], "exec")
        exec(code, vars(module))
        cls = getattr(module, environment["class"], None)
        if not isinstance(cls, type):
            raise UsageError(f"it has no class {environment['class']}")
        if "baselines" in environment:
            cls = arc.adapt(cls, environment["baselines"])
        _check_class(cls)
        yield cls
    finally:
        del sys.modules[module.__name__]


def _check_class(cls: type) -> None:
    description = getattr(cls, "description", None)
    if not isinstance(description, str | property):
        raise UsageError("the class needs a `description`, as text")
    actions = getattr(cls, "actions", None)
    if not actions or not isinstance(actions, tuple | list):
        raise UsageError("the class needs `actions`, a tuple of the names of the methods that the agent may call")
    for name in (*actions, "score"):
        method = getattr(cls, name, None)
        if name.startswith("_") or not callable(method) or inspect.iscoroutinefunction(method):
            raise UsageError(f"`{name}` must be a public method of the class, and not async")
        # An annotation that names nothing fails now, not in an attempt.
        inspect.signature(method, eval_str=True)

"""Interactive environments: a user's class that runs on the host, of which an agent reaches only the declared actions."""

import contextlib
import inspect
import math
import os
import queue
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

import msgspec

from reprise.events.errors import RepriseError, UsageError
from reprise.events.host_calls import CallMcp
from reprise.events.text import read_text

T = TypeVar("T")
CALL_S = 600.0
MAX_RESULT_BYTES = 15_000_000  # under the limit of one message to a kernel


class Refused(RepriseError):
    """An action raises this to turn the agent down. Its message is the only error text that an agent is shown."""


class Spec(msgspec.Struct, forbid_unknown_fields=True):
    file: str = ""
    name: str = msgspec.field(name="class", default="")
    arc: str = ""
    options: dict[str, Any] = {}


def check(task_environment: dict[str, Any], folder: Path) -> dict[str, Any]:
    """A task's `environment`, with the source in it, so that a worker needs no file."""
    try:
        spec = msgspec.convert(task_environment, Spec)
    except msgspec.ValidationError as error:
        raise UsageError(f"`environment` is wrong: {error}") from None
    if spec.arc and not (spec.file or spec.name):
        from reprise.tools.eval import arc

        found = arc.read_game(folder / spec.arc)
    elif spec.file and spec.name and not spec.arc:
        found = {"file": str((folder / spec.file).resolve()), "class": spec.name}
    else:
        raise UsageError("`environment` needs either `file` and `class`, or `arc`")
    environment = found | {"source": read_text(Path(found["file"])), "options": spec.options}
    try:
        with _loaded(environment) as make:
            inspect.signature(make).bind(**spec.options)
    except (Exception, SystemExit) as error:
        raise UsageError(f"the environment cannot be used: {_cause(error, found['file'])}") from None
    return environment


def _cause(error: BaseException, file: str) -> str:
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == file]
    said = str(error) if isinstance(error, RepriseError) else f"{type(error).__name__}: {error}"
    return f"{Path(file).name}{f', line {lines[-1]}' if lines else ''}: {' '.join(said.split())}"


@contextlib.contextmanager
def _loaded(environment: dict[str, Any]) -> Iterator[Any]:
    """The class, from a module of its own: not even a global passes from one attempt to the next."""
    module = ModuleType(f"environment_{os.urandom(8).hex()}")
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up by name
    try:
        exec(compile(environment["source"], environment["file"], "exec"), vars(module))
        if not isinstance(made := getattr(module, environment["class"], None), type):
            raise UsageError(f"it has no class {environment['class']}")
        if "baselines" in environment:
            from reprise.tools.eval import arc

            made = arc.adapt(made, environment["baselines"])
        _check_class(made)
        yield made
    finally:
        del sys.modules[module.__name__]


def _check_class(made: type) -> None:
    actions = getattr(made, "actions", None)
    if not isinstance(getattr(made, "description", None), str | property):
        raise UsageError("the class needs a `description`, as text")
    if not (actions and isinstance(actions, tuple | list)):
        raise UsageError("the class needs `actions`, a tuple of the names of the methods that the agent may call")
    for name in (*actions, "score"):
        method = getattr(made, name, None)
        if name.startswith("_") or not callable(method) or inspect.iscoroutinefunction(method):
            raise UsageError(f"`{name}` must be a public method of the class, and not async")
        inspect.signature(method, eval_str=True)  # an annotation that names nothing fails now, not in an attempt


class Attached:
    """One attempt's environment. All its code runs on one thread, a call at a time."""

    def __init__(self, environment: dict[str, Any]) -> None:
        self._environment, self._held = environment, contextlib.ExitStack()
        self._calls = queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]()
        self._actions: dict[str, inspect.Signature] = {}
        self._failure, self._stuck, self.briefing = "", False, ""
        threading.Thread(target=self._serve, name="environment", daemon=True).start()  # a stuck one holds up no exit
        try:
            self._run(self._open)
        except BaseException:
            self.close()
            raise

    def _serve(self) -> None:
        for future, function in iter(self._calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    def _run(self, function: Callable[[], T]) -> T:
        """A fault is the environment's, not a wrong answer, so it is kept, and the attempt gets no score."""
        if not self._failure:
            self._calls.put((future := Future[T](), function))
            self._stuck = not wait([future], CALL_S).done
            if not (error := RepriseError(f"no answer in {CALL_S:g} s") if self._stuck else future.exception()):
                return future.result()
            self._failure = f"the environment failed: {_cause(error, self._environment['file'])}"
        raise RepriseError(self._failure)

    def _open(self) -> None:
        self._object = self._held.enter_context(_loaded(self._environment))(**self._environment["options"])
        if hasattr(self._object, "close"):
            self._held.callback(self._object.close)
        lines = [self._object.description, "", "Act through `env` in the kernel, with plain calls (no await):"]
        for name in self._object.actions:
            method = getattr(self._object, name)
            self._actions[name] = signature = inspect.signature(method, eval_str=True)
            lines.append(f"env.{name}{signature}  {inspect.getdoc(method) or ''}".rstrip())
        self.briefing = "\n".join(lines)

    def _act(self, call: CallMcp) -> Any:
        signature = self._actions[call.tool]
        try:
            bound = signature.bind(*call.arguments.get("args", ()), **call.arguments.get("kwargs", {}))
            for name, value in bound.arguments.items():
                given = signature.parameters[name]
                if given.annotation is not given.empty and given.kind not in (given.VAR_POSITIONAL, given.VAR_KEYWORD):
                    bound.arguments[name] = msgspec.convert(value, given.annotation)
        except (TypeError, msgspec.ValidationError) as error:
            return Refused(f"env.{call.tool}{signature}: {error}")
        try:
            result = msgspec.json.encode(getattr(self._object, call.tool)(*bound.args, **bound.kwargs))
        except Refused as refusal:
            return Refused(str(refusal) or "refused")
        if len(result) > MAX_RESULT_BYTES:
            raise RepriseError(f"`{call.tool}` returned over {MAX_RESULT_BYTES:,} bytes")
        return msgspec.json.decode(result)  # a copy, which later actions cannot change before it is logged

    def answer(self, call: CallMcp) -> Any:
        """What comes of this goes to the agent, so a fault is never described."""
        if not call.tool:
            return self.briefing
        if call.tool not in self._actions:
            raise Refused(f"env has no action {call.tool!r}; it has {', '.join(self._actions)}")
        try:
            result = self._run(lambda: self._act(call))
        except RepriseError:
            raise Refused("the environment has failed, and takes no more actions: give your final answer") from None
        if isinstance(result, Refused):
            raise result
        return result

    def score(self) -> float:
        if not math.isfinite(score := self._run(lambda: float(self._object.score()))):
            raise RepriseError(f"the environment failed: its score is {score}")
        return score

    def close(self) -> None:
        try:
            if not self._stuck:
                self._failure = ""
                self._run(self._held.close)
        finally:
            self._calls.put(None)

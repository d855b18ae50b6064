"""Interactive environments: a user's class that runs on the host, of which an agent reaches only the declared actions."""

import contextlib
import inspect
import math
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

import msgspec

from reprise.events.errors import RepriseError
from reprise.events.host_calls import CallMcp
from reprise.tools.eval.environment_classes import describe_error, loaded
from reprise.tools.eval.errors import Refused

__all__ = ["AttachedEnvironment", "Refused"]

T = TypeVar("T")
CALL_S = 600.0
MAX_RESULT_BYTES = 15_000_000  # under the limit of one message to a kernel

_Call = tuple[Future[Any], Callable[[], Any]]


class AttachedEnvironment:
    """One attempt's environment. All its code runs on one thread, a call at a time."""

    def __init__(self, environment: dict[str, Any]) -> None:
        self.briefing = ""  # what the agent is told of it
        self._environment = environment
        self._held = contextlib.ExitStack()
        self._calls = queue.SimpleQueue[_Call | None]()  # None ends the thread
        self._actions: dict[str, inspect.Signature] = {}
        self._failure: str | None = None
        self._stuck = False
        # As a daemon thread, a stuck one holds up no exit.
        threading.Thread(target=self._serve, name="environment", daemon=True).start()
        try:
            self._run(self._open)
        except BaseException:
            self.close()
            raise

    def answer(self, call: CallMcp) -> Any:
        """Take the agent's action, and return its result. That goes to the agent, so a fault is never described."""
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
        score = self._run(lambda: float(self._instance.score()))
        if not math.isfinite(score):
            raise RepriseError(f"the environment failed: its score is {score}")
        return score

    def close(self) -> None:
        """Call the class's `close`, even after a fault, and end the thread."""
        try:
            if not self._stuck:
                self._failure = None
                self._run(self._held.close)
        finally:
            self._calls.put(None)

    def _run(self, function: Callable[[], T]) -> T:
        """Call the function on the environment's thread.

        A fault is the environment's, not a wrong answer. So it is kept, and the attempt gets no score.
        """
        if self._failure is not None:
            raise RepriseError(self._failure)
        future = Future[T]()
        self._calls.put((future, function))
        if wait([future], CALL_S).done:
            error = future.exception()
        else:
            self._stuck = True
            error = RepriseError(f"no answer in {CALL_S:g} s")
        if error is None:
            return future.result()
        cause = describe_error(error, self._environment["file"])
        self._failure = f"the environment failed: {cause}"
        raise RepriseError(self._failure)

    # The rest runs on the environment's thread.

    def _serve(self) -> None:
        for future, function in iter(self._calls.get, None):
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    def _open(self) -> None:
        cls = self._held.enter_context(loaded(self._environment))
        instance = cls(**self._environment["options"])
        self._instance = instance
        if hasattr(instance, "close"):
            self._held.callback(instance.close)
        lines = [instance.description, "", "Act through `env` in the kernel, with plain calls (no await):"]
        for name in instance.actions:
            method = getattr(instance, name)
            signature = inspect.signature(method, eval_str=True)
            self._actions[name] = signature
            help_text = inspect.getdoc(method) or ""
            lines.append(f"env.{name}{signature}  {help_text}".rstrip())
        self.briefing = "\n".join(lines)

    def _act(self, call: CallMcp) -> Any:
        """Returns the action's result. A refusal is returned too, since whatever is raised counts as a fault."""
        signature = self._actions[call.tool]
        try:
            bound = _bind(signature, call)
        except (TypeError, msgspec.ValidationError) as error:
            return Refused(f"env.{call.tool}{signature}: {error}")
        action = getattr(self._instance, call.tool)
        try:
            encoded = msgspec.json.encode(action(*bound.args, **bound.kwargs))
        except Refused as refusal:
            return Refused(str(refusal) or "refused")
        if len(encoded) > MAX_RESULT_BYTES:
            raise RepriseError(f"`{call.tool}` returned over {MAX_RESULT_BYTES:,} bytes")
        return msgspec.json.decode(encoded)  # a copy, which later actions cannot change before it is logged


def _bind(signature: inspect.Signature, call: CallMcp) -> inspect.BoundArguments:
    """Returns the call's arguments, each converted to the type that its parameter is annotated with."""
    args = call.arguments.get("args", ())
    kwargs = call.arguments.get("kwargs", {})
    bound = signature.bind(*args, **kwargs)
    for name, value in bound.arguments.items():
        parameter = signature.parameters[name]
        variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.annotation is not parameter.empty and not variadic:
            bound.arguments[name] = msgspec.convert(value, parameter.annotation)
    return bound

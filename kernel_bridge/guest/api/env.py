"""An eval task's environment. It runs on the host, and nothing of it is kept here."""

from collections.abc import Callable
from typing import Any

import msgspec

from reprise.events.mcp import ENVIRONMENT
from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.api.preloaded import preload


def plain(value: Any) -> Any:
    """A NumPy number or array as JSON values, since those are what code that reads a grid has in hand."""
    if not hasattr(value, "tolist"):
        raise TypeError(f"a {type(value).__name__} is not a JSON value")
    return value.tolist()


class Env:
    """The task's interactive environment, if it has one. print(env) lists its actions. env.ACTION(...) takes one and
    returns its result, with no await. Arguments and results are JSON values."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)

        def action(*args: Any, **kwargs: Any) -> Any:
            """print(env) describes each action."""
            arguments = msgspec.to_builtins({"args": args, "kwargs": kwargs}, enc_hook=plain)
            return host.call("call_mcp", server=ENVIRONMENT, tool=name, arguments=arguments)

        return action

    def __str__(self) -> str:
        return str(host.call("call_mcp", server=ENVIRONMENT))

    def __repr__(self) -> str:
        return "<env: print(env) lists its actions>"


env = Env()
preload(env=env)

"""The two kinds of event, and the naming rule that ties an event to the code that handles it."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta

from reprise.events.values import Value

# Text for people or for the model. Replay takes it from the log and does not compare it, so it may be reworded, and
# no code may read anything from it: whatever it says that matters is in a field beside it.
Wording = Annotated[str, Meta(extra={"wording": True})]


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Tagged(Value, frozen=True, tag=snake_case):
    """Encoded with its class name, in snake case, as `type`."""

    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)


class Event(Tagged, frozen=True):
    pass


class Input(Event, frozen=True):
    """Something happened. Replay takes it from the log."""


class Decision(Event, frozen=True):
    """What a decider made of an input. Replay computes it again, and compares."""


def kinds(base: type[Tagged]) -> list[type[Tagged]]:
    """The concrete structs below a base class."""
    return [leaf for child in base.__subclasses__() for leaf in kinds(child) or [child]]


def handlers(owner: object) -> dict[type[Tagged], Callable[..., Any]]:
    """The functions of a class, module or object that are named `on_<tag>`, by the struct that each handles."""
    by_tag = {kind.tag(): kind for kind in kinds(Tagged)}
    return {by_tag[name[3:]]: getattr(owner, name) for name in dir(owner) if name.startswith("on_")}

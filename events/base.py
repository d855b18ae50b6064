"""The two kinds of event, and the naming rule that ties an event to the code that handles it."""

import hashlib
import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec

from reprise.events.values import Value

# Text for people or for the model. Replay takes it from the log and compares only whether it is empty, so it may be
# reworded, and no code may read anything from it: whatever it says that matters is in a field beside it.
Wording = Annotated[str, msgspec.Meta(extra={"wording": True})]


def digest_of(*values: object) -> str:
    """A short hash of values that can be encoded as JSON.

    A decision whose `Wording` quotes its inputs has their digest in a field named `quotes`. So replay notices an
    altered prompt or result, although it does not compare the text that they were put in.
    """
    return hashlib.blake2b(msgspec.json.encode(values), digest_size=8).hexdigest()


def snake_case(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name).lower()


class Tagged(Value, frozen=True, tag=snake_case):
    """Encoded with its class name, in snake case, as `type`."""

    @classmethod
    def tag(cls) -> str:
        return str(cls.__struct_config__.tag)


class Event(Tagged, frozen=True):
    def worded_fields(self) -> tuple[str, ...]:
        """The fields that hold `Wording` in this event, although others of its kind have verbatim text there."""
        return ()


class Input(Event, frozen=True):
    """Something happened. Replay takes it from the log."""


class Decision(Event, frozen=True):
    """What a decider made of an input. Replay computes it again, and compares."""


def kinds(base: type[Tagged]) -> list[type[Tagged]]:
    """The concrete structs below a base class."""
    leaves = []
    for child in base.__subclasses__():
        leaves += kinds(child) or [child]
    return leaves


def handlers(owner: object) -> dict[type[Tagged], Callable[..., Any]]:
    """The functions of a class, module or object that are named `on_<tag>`, by the struct that each handles."""
    names = [name for name in dir(owner) if name.startswith("on_")]
    if not names:
        return {}
    by_tag = {kind.tag(): kind for kind in kinds(Tagged)}
    return {by_tag[name.removeprefix("on_")]: getattr(owner, name) for name in names}

"""Calling a model once. Retries and budgets are the deciders' business, so they are the same for every provider.

`provider` defines what a provider is, `providers/` has one module for each, `registry` finds them, and `calling` makes
a call. This file imports none of them, because commands use `registry` and must start quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from reprise.actors.models.calling import Models as Models


def __getattr__(name: str) -> Any:
    if name == "Models":
        return importlib.import_module(f"{__name__}.calling").Models
    raise AttributeError(name)

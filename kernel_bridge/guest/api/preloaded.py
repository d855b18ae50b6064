"""The table of preloaded names.

Saved variables name the classes of this package by module and name, so those stay as they are.
"""

import asyncio

NAMES: dict[str, object] = {"asyncio": asyncio, "context": None}


def preload(**values: object) -> None:
    """Give every kernel and every skill these names."""
    for name, value in values.items():
        if name in NAMES:
            raise ValueError(f"two modules preload the name {name!r}")
        NAMES[name] = value

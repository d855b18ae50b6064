"""The limit on how deeply JSON from outside may be nested.

Storing, redacting and decoding an event all recurse, and the journal must never fail. So each place where such JSON
comes in refuses what is too deep.
"""

from typing import Any

import msgspec

MAX_DEPTH = 100
# For an imported event. It holds such values inside its own fields, and an earlier release may have logged deeper ones.
MAX_EVENT_DEPTH = 300
TOO_DEEP = f"is nested more than {MAX_DEPTH} levels deep"

_CONTAINERS = (dict, list, tuple, msgspec.Struct)


def too_deep(value: Any, limit: int = MAX_DEPTH) -> bool:
    """Return whether more than `limit` containers lie inside one another. It does not recurse, and reads no string."""
    level = [value]
    for _ in range(limit + 1):
        containers = [item for item in level if isinstance(item, _CONTAINERS)]
        if not containers:
            return False
        level = []
        for container in containers:
            if isinstance(container, dict):
                level.extend(container.values())
            elif isinstance(container, msgspec.Struct):
                level.extend(msgspec.structs.astuple(container))
            else:
                level.extend(container)
    return True

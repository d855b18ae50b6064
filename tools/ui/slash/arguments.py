"""Reading what follows a command's name."""

import shlex

from reprise.events.errors import UsageError


def split(text: str) -> list[str]:
    """Return the words, as a shell would part them."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read the arguments: {error}") from None

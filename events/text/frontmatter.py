"""A YAML header between two `---` lines, as in Markdown files."""

import re
from typing import Any

from reprise.events.errors import UsageError

_HEADER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
MAX_HEADER_CHARS = 20_000


def split(text: str) -> tuple[dict[str, Any], str]:
    """Return the header's fields, with names in lower case, and the rest of the text."""
    match = _HEADER.match(text[:MAX_HEADER_CHARS])
    if not match:
        return {}, text
    import yaml

    try:
        fields = yaml.safe_load(match[1]) or {}
    except Exception as error:  # a tag such as !!timestamp raises whatever its value leads it to
        cause = " ".join(str(error).split())
        raise UsageError(f"its header is not valid YAML (text with a colon needs quotes): {cause}") from None
    if not isinstance(fields, dict):
        raise UsageError("its header must be lines of `name: value`")
    lowered = {str(name).lower(): value for name, value in fields.items()}
    return lowered, text[match.end() :]

"""Which names in a folder stay out of a checkpoint."""

import bisect
import functools
import hashlib
import io
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from dulwich.ignore import Pattern, read_ignore_patterns
from dulwich.wildmatch import MalformedPattern

CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".import_linter_cache"}
CACHES |= {".ipynb_checkpoints", ".tox", ".nox", ".gradle", ".next", ".turbo", ".parcel-cache"}
GENERATED = {".venv", "node_modules", *CACHES}


@functools.lru_cache(256)
def _patterns(text: bytes) -> list[Pattern]:
    patterns = []
    for line in read_ignore_patterns(io.BytesIO(text.removeprefix(b"\xef\xbb\xbf"))):
        with suppress(MalformedPattern):  # for git too, it matches nothing
            patterns.append(Pattern(line))
    return patterns[::-1]


class Rules(NamedTuple):
    """What holds in one folder of the repository at `base`. Paths are relative to the workspace."""

    base: str = ""
    tracked: Sequence[bytes] = ()
    files: tuple[tuple[str, bytes], ...] = ()  # the folder and text of each ignore file, deepest first
    digest: bytes = b""

    def adding(self, folder: str, text: bytes) -> "Rules":
        digest = hashlib.sha256(self.digest + os.fsencode(folder) + b"\0" + text).digest()
        return self._replace(files=((folder, text), *self.files), digest=digest) if text else self

    def ignores(self, path: str, is_folder: bool) -> bool:
        if is_folder and path.rpartition("/")[2] in GENERATED:
            return True
        for folder, text in self.files:
            relative = os.fsencode(path[len(folder) :])
            for pattern in _patterns(text):
                if pattern.matches(relative, is_folder):
                    return pattern.is_exclude
        return False

    def tracks(self, path: str, below: bool = False) -> bool:
        wanted = os.fsencode(path[len(self.base) :]) + b"/" * below
        at = bisect.bisect_left(self.tracked, wanted)
        return at < len(self.tracked) and (self.tracked[at].startswith(wanted) if below else self.tracked[at] == wanted)

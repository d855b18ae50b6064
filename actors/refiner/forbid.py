"""Matching an agent's edits against `refine.forbid`.

The patterns are Python's, with Unicode classes, lookarounds and backreferences, none of which RE2 has. Python's `re`
can take exponential time, and holds the GIL meanwhile, so it runs in a process that is killed at a limit.
"""

import json
import re
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence

from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.refiner import forbid_worker
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit

CPU_LIMIT_S = 3.0
TIMEOUT_S = 60.0
# Words, with perhaps `(?i)` or `\b`. These cannot backtrack, so they need no process.
_PLAIN = r"(\(\?i\))?(\\[b.]|[\w ./:@=,'-]){1,64}"


def check_forbidden(edits: Iterable[Edit], patterns: Sequence[str]) -> None:
    """Raise Refused if an edit matches a pattern, and RepriseError if that cannot be told. This blocks."""
    texts = []
    sources = []
    for edit in edits:
        if edit.content is not None:
            for text in (edit.name, edit.description, edit.content):
                texts.append(text)
                sources.append(edit)
    if not texts:
        return
    if all(re.fullmatch(_PLAIN, pattern) for pattern in patterns):
        positions = [forbid_worker.first_match(pattern, texts) for pattern in patterns]
    else:
        positions = _match_in_process(patterns, texts)
    for pattern, position in zip(patterns, positions, strict=False):
        if position >= 0:
            edit = sources[position]
            raise Refused(
                f"{edit.kind} {edit.name!r} matches {pattern!r}, which the user has forbidden (refine.forbid)"
            )


def _match_in_process(patterns: Sequence[str], texts: list[str]) -> list[int]:
    """Return what `first_match` says of each pattern, up to the first that matches."""
    try:
        worker = subprocess.run(
            [sys.executable, "-I", "-S", forbid_worker.__file__],
            input=json.dumps([patterns, texts, CPU_LIMIT_S]).encode(),
            capture_output=True,
            timeout=TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise RepriseError(f"refine.forbid could not be checked: {error}") from None
    positions = [int(line) for line in worker.stdout.split()]
    if worker.returncode == 0 or len(positions) == len(patterns):
        return positions
    pattern = patterns[len(positions)]
    if worker.returncode == -signal.SIGPROF:
        raise RepriseError(
            f"refine.forbid could not be checked: {pattern!r} takes over {CPU_LIMIT_S:g} s on this text. "
            "The user can simplify the pattern: a repeat inside a repeat is the usual cause"
        )
    _, _, last_words = worker.stderr.decode(errors="replace").strip().rpartition("\n")
    problem = last_words or f"exit code {worker.returncode}"
    raise RepriseError(f"refine.forbid could not be checked: {pattern!r} failed ({problem})")

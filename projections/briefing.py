"""H in words: for a model, within a fixed allowance, and as diffs for a person or a reviewer."""

import difflib
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from operator import attrgetter, truediv

from reprise.events.harness import Kind
from reprise.projections.harness import Change, Entry, Step, View

ALLOWANCE_CHARS: dict[Kind, int] = {"agent": 2000, "skill": 4000, "memory": 8000}
NEWS_CHARS = 4000
SHOWN_MEMORY_CHARS = 1000
_HEADINGS: dict[Kind, str] = {
    "prompt": "Standing instructions",
    "agent": "Sub-agent specs, for rlm(task, agent=NAME)",
    "skill": "Skills; help(skills.NAME) tells more",
    "memory": "Memories",
}
# Thai and CJK, where each character counts as a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_WORD = rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+"  # slow to compile, so not at every command's start
_DEFINITION = re.compile(r"^(?:async )?def ([a-zA-Z]\w*\([^)]{0,120}\))", re.MULTILINE)


@lru_cache(maxsize=100_000)
def _words(*texts: str) -> tuple[str, ...]:
    return tuple({word.removesuffix("s") for word in re.findall(_WORD, " ".join(texts).lower())})


@lru_cache(maxsize=8)
def _index(entries: tuple[Entry, ...]) -> tuple[list[Entry], list[float], dict[str, list[int]]]:
    """The entries, newest first, their sizes, and where each word is. An agent's children all rank the same ones."""
    newest, sizes, places = sorted(entries, key=attrgetter("version"), reverse=True), [], defaultdict(list)
    for place, entry in enumerate(newest):
        sizes.append(math.log(20 + len(words := _words(entry.name, entry.description, entry.content))))
        for word in words:
            places[word].append(place)
    return newest, sizes, places


def rank(entries: Iterable[Entry], query: str) -> Iterator[tuple[float, Entry]]:
    """Best first. Rare words count most, short entries beat long ones, and the newest breaks a tie."""
    newest, sizes, places = _index(tuple(entries))
    totals = [0.0] * len(newest)
    # In order of weight, so that equal weights give equal sums.
    for found in sorted(filter(None, map(places.get, _words.__wrapped__(query))), key=len):
        weight = math.log(1 + len(newest) / len(found)) ** 2
        for place in found:
            totals[place] += weight
    scores = list(map(truediv, totals, sizes))
    return ((scores[n], newest[n]) for n in sorted(range(len(scores)), key=scores.__getitem__, reverse=True))


def line(entry: Entry) -> str:
    if entry.kind == "skill":
        text = " ".join([entry.description, *_DEFINITION.findall(entry.content)[:4]]).strip()
    elif entry.kind == "agent":
        text = entry.description or " ".join(entry.content.rpartition("---\n")[2].split())[:200]
    elif entry.kind == "memory" and len(entry.content) > SHOWN_MEMORY_CHARS and not entry.pinned:
        text = f"{entry.description} {entry.content[:SHOWN_MEMORY_CHARS]}... (harness.memory.get has the rest)".strip()
    else:
        text = entry.content.strip()
    return f"- {entry.name}{' (pinned by the user)' * entry.pinned}: {text}"


def briefing(view: View, query: str) -> str:
    parts = []
    for kind, heading in _HEADINGS.items():
        entries = [entry for entry in view.values() if entry.kind == kind]
        lines = [line(entry) for entry in entries if entry.pinned or kind == "prompt"]
        room = ALLOWANCE_CHARS.get(kind, 0)
        for _, entry in rank([entry for entry in entries if not entry.pinned], query) if room else ():
            if (room := room - len(text := line(entry))) < 0:
                break
            lines.append(text)
        if len(lines) < len(entries):
            lines.append(f"({len(entries) - len(lines):,} more: harness.search(query) finds them)")
        parts += [f"{heading}:", *lines] if lines else []
    return "\n".join(["Your harness, from earlier work on this project.", *parts]) if parts else ""


def news(before: View, after: View, known: set[int]) -> str:
    """What changed, less the versions in `known`, which the session wrote itself."""
    changed = [(key, after.get(key)) for key in before | after if before.get(key) != after.get(key)]
    lines, room, rest = [], NEWS_CHARS, 0
    for (kind, name), entry in changed:
        if entry and entry.version in known and (kind, name) not in before:
            continue
        text = f"{kind} {line(entry)[2:]}" if entry else f"{kind} {name} is gone: do not use it or follow it"
        if kind == "prompt" or (room := room - len(text)) > 0:
            lines.append(f"- {text}")
        else:
            rest += 1
    lines += [f"({rest:,} more entries were added, changed or removed)"] * bool(rest)
    return "\n".join(["Your harness has changed.", *lines]) if lines else ""


def diff(steps: Iterable[Step]) -> str:
    def lines(entry: Entry | None) -> list[str]:
        if entry is None:
            return []
        header = [f"(description: {entry.description})"] * bool(entry.description) + ["(pinned)"] * entry.pinned
        return header + entry.content.splitlines()

    parts: list[str] = []
    for step in steps:
        name = "user/" * (step.scope == "user") + "/".join(step.key)
        names = (name if step.before else "(none)", name if step.after else "(deleted)")
        parts += difflib.unified_diff(lines(step.before), lines(step.after), *names, lineterm="")
    return "\n".join(parts)


def report(change: Change, steps: list[Step], most: int = 20) -> str:
    """A change for the user: its id, its diff, and the command that undoes it."""
    undo = {"proposed": f"reject {change.id}", "accepted": f"revert {change.id}"}.get(change.status)
    undo = None if change.source == "file" and change.status == "accepted" else undo
    undo = f"rollback {change.id - 1}" if change.source == "rollback" else undo
    parts = [
        f"change {change.id} {change.status}: {change.summary}" + f" ({change.reason})" * bool(change.reason),
        diff(steps[:most]),
        f"... and {len(steps) - most:,} more entries" * (len(steps) > most),
        undo and f"undo with: reprise harness {undo}",
    ]
    return "\n".join(filter(None, parts))

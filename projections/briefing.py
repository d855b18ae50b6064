"""H in words: for a model, within a fixed allowance, and as diffs for a person or a reviewer."""

import difflib
import re
from collections.abc import Iterable

from reprise.events.harness import Kind
from reprise.projections.harness import Change, Entry, Step, View
from reprise.projections.ranking import rank

ALLOWANCE_CHARS: dict[Kind, int] = {"agent": 2000, "skill": 4000, "memory": 8000}
NEWS_CHARS = 4000
SHOWN_MEMORY_CHARS = 1000
_HEADINGS: dict[Kind, str] = {
    "prompt": "Standing instructions",
    "agent": "Sub-agent specs, for rlm(task, agent=NAME)",
    "skill": "Skills; help(skills.NAME) tells more",
    "memory": "Memories",
}
_DEFINITION = re.compile(r"^(?:async )?def ([a-zA-Z]\w*\([^)]{0,120}\))", re.MULTILINE)


def line(entry: Entry) -> str:
    """Return what a model is told of an entry."""
    if entry.pinned:
        return f"- {entry.name} (pinned by the user): {_gist(entry)}"
    return f"- {entry.name}: {_gist(entry)}"


def _gist(entry: Entry) -> str:
    if entry.kind == "skill":
        functions = _DEFINITION.findall(entry.content)[:4]
        return " ".join([entry.description, *functions]).strip()
    if entry.kind == "agent":
        _, _, instructions = entry.content.rpartition("---\n")
        return entry.description or " ".join(instructions.split())[:200]
    if entry.kind == "memory" and len(entry.content) > SHOWN_MEMORY_CHARS and not entry.pinned:
        start = entry.content[:SHOWN_MEMORY_CHARS]
        return f"{entry.description} {start}... (harness.memory.get has the rest)".strip()
    return entry.content.strip()


def briefing(view: View, query: str) -> str:
    """Return all that a new context is told of H."""
    parts = []
    for kind, heading in _HEADINGS.items():
        entries = [entry for entry in view.values() if entry.kind == kind]
        if entries:
            parts.append(f"{heading}:")
            parts += _section(kind, entries, query)
    if not parts:
        return ""
    return "\n".join(["Your harness, from earlier work on this project.", *parts])


def _section(kind: Kind, entries: list[Entry], query: str) -> list[str]:
    """Prompts and pinned entries are all shown. Of the others, the best matches are, as far as they fit."""
    if kind == "prompt":
        return [line(entry) for entry in entries]
    lines = [line(entry) for entry in entries if entry.pinned]
    unpinned = [entry for entry in entries if not entry.pinned]
    room = ALLOWANCE_CHARS[kind]
    for _, entry in rank(unpinned, query):
        text = line(entry)
        room -= len(text)
        if room < 0:
            break
        lines.append(text)
    left_out = len(entries) - len(lines)
    if left_out:
        lines.append(f"({left_out:,} more: harness.search(query) finds them)")
    return lines


def news(before: View, after: View, known: set[int]) -> str:
    """Return what changed, less the versions in `known`, which the session wrote itself."""
    lines = []
    room = NEWS_CHARS
    left_out = 0
    for key in before | after:
        entry = after.get(key)
        if entry == before.get(key):
            continue
        if entry and entry.version in known and key not in before:
            continue
        kind, name = key
        if entry:
            text = f"{kind} {line(entry).removeprefix('- ')}"
        else:
            text = f"{kind} {name} is gone: do not use it or follow it"
        if kind != "prompt":
            room -= len(text)
        if kind == "prompt" or room > 0:
            lines.append(f"- {text}")
        else:
            left_out += 1
    if left_out:
        lines.append(f"({left_out:,} more entries were added, changed or removed)")
    if not lines:
        return ""
    return "\n".join(["Your harness has changed.", *lines])


def diff(steps: Iterable[Step]) -> str:
    """Return the steps as a unified diff."""
    lines: list[str] = []
    for step in steps:
        name = "/".join(step.key)
        if step.scope == "user":
            name = f"user/{name}"
        lines += difflib.unified_diff(
            _diffed_lines(step.before),
            _diffed_lines(step.after),
            fromfile=name if step.before else "(none)",
            tofile=name if step.after else "(deleted)",
            lineterm="",
        )
    return "\n".join(lines)


def _diffed_lines(entry: Entry | None) -> list[str]:
    if entry is None:
        return []
    header = []
    if entry.description:
        header.append(f"(description: {entry.description})")
    if entry.pinned:
        header.append("(pinned)")
    return header + entry.content.splitlines()


def report(change: Change, steps: list[Step], most: int = 20) -> str:
    """Return a change for the user: its id, its diff, and the command that undoes it."""
    head = f"change {change.id} {change.status}: {change.summary}"
    if change.reason:
        head += f" ({change.reason})"
    parts = [head]
    if shown := diff(steps[:most]):
        parts.append(shown)
    if len(steps) > most:
        parts.append(f"... and {len(steps) - most:,} more entries")
    if undo := _undoing(change):
        parts.append(f"undo with: reprise harness {undo}")
    return "\n".join(parts)


def _undoing(change: Change) -> str:
    """Return the subcommand that undoes a change, if there is one."""
    if change.source == "rollback":
        return f"rollback {change.id - 1}"
    if change.status == "proposed":
        return f"reject {change.id}"
    if change.status == "accepted" and change.source != "file":
        return f"revert {change.id}"
    return ""

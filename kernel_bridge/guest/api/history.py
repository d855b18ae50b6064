"""The session's past, as data. Searches run here, so that no pattern can hold up the daemon."""

import re
from collections.abc import Iterator
from typing import Any

from reprise.kernel_bridge.guest import host

SHOWN_CHARS = 200


class Entry:
    """`.id`, `.session`, `.text`, and `.kind`: user, message, answer, assistant, cell, output, job or summary."""

    def __init__(self, id: int, session: str, kind: str, text: str, whole: str = "") -> None:
        self.id, self.session, self.kind, self._text, self._whole = id, session, kind, text, whole
        self._shown_from = 0

    @property
    def text(self) -> str:
        return host.path(self._whole).read_text("utf-8") if self._whole else self._text

    def __repr__(self) -> str:
        text, start = self.text, self._shown_from
        excerpt = "..." * bool(start) + text[start : start + SHOWN_CHARS] + "..." * (len(text) > start + SHOWN_CHARS)
        return f"<#{self.id} {self.kind} {excerpt!r}>"


def _needle(pattern: re.Pattern[str]) -> str:
    """Plain ASCII that every match holds, in one case or the other. It spares the daemon most of a large log."""
    parts = re._parser.parse(pattern.pattern, pattern.flags)  # type: ignore[attr-defined]
    text = "".join(chr(value) if kind.name == "LITERAL" else "\n" for kind, value in parts)
    if pattern.flags & re.IGNORECASE:
        text = re.sub("(?i)[iks]", "\n", text)  # these then also match letters beyond ASCII
    return max(re.split(r"(?a)[^\w .,:=/()-]", text), key=len)[:100]


def _pages(after: int, **query: Any) -> Iterator[Entry]:
    while page := host.call("read_history", after=after, **query):
        yield from (Entry(**item) for item in page)
        after = page[-1]["id"]


class History:
    """Every entry of this session, oldest first, whether or not it is still in the conversation.

    history[-5:]                             a sequence of entries, each with .id, .kind and .text
    history.get(id).text                     whole, even if it was shortened or compacted away
    history.search(regex, everywhere=False)  entries that match; everywhere adds the project's other sessions
    """

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def _all(self) -> list[Entry]:
        self._entries += list(_pages(self._entries[-1].id if self._entries else 0))
        return self._entries

    def __len__(self) -> int:
        return len(self._all())

    def __getitem__(self, index: Any) -> Any:
        return self._all()[index]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._all()[:])

    def __repr__(self) -> str:
        return f"<history of {len(self):,} entries: see help(history)>"

    def get(self, id: int | str) -> Entry:
        id = int(str(id).removeprefix("#"))
        for entry in self._all():
            if entry.id == id:
                return entry
        raise KeyError(f"this session has no entry #{id}")

    def search(self, regex: str | re.Pattern[str], everywhere: bool = False) -> list[Entry]:
        """Oldest first. The cell that is searching is left out, since it holds the pattern."""
        pattern, own = re.compile(regex), self._all()
        running = next((entry for entry in reversed(own) if entry.kind in ("cell", "output")), None)
        own = [entry for entry in own if entry is not running or entry.kind == "output"]
        found = []
        for entries in (own, _pages(0, elsewhere=True, holding=_needle(pattern)) if everywhere else ()):
            for entry in entries:
                if match := pattern.search(entry.text):
                    entry._shown_from = max(0, match.start() - SHOWN_CHARS // 3)
                    found.append(entry)
        return sorted(found, key=lambda entry: entry.id)


def compact(instructions: str = "") -> None:
    """Once this cell has ended, replace the conversation with your summary of it. `instructions` say what the summary
    must keep. Variables, children, `history` and the user's own messages stay."""
    host.call("compact", instructions=instructions)


history = History()

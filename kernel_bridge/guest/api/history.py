"""The session's past, as data. Searches run here, so that no pattern can hold up the daemon."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from reprise.kernel_bridge.guest import host
from reprise.kernel_bridge.guest.api.preloaded import preload

SHOWN_CHARS = 200


class Entry:
    """`.id`, `.session`, `.text`, and `.kind`: user, message, answer, assistant, cell, output, job or summary."""

    def __init__(self, id: int, session: str, kind: str, text: str, whole: str = "") -> None:
        self.id = id
        self.session = session
        self.kind = kind
        self._text = text
        self._whole = whole
        self._shown_from = 0

    @property
    def text(self) -> str:
        if self._whole:
            return host.path(self._whole).read_text("utf-8")
        return self._text

    def __repr__(self) -> str:
        text = self.text
        start = self._shown_from
        end = start + SHOWN_CHARS
        excerpt = text[start:end]
        if start:
            excerpt = "..." + excerpt
        if len(text) > end:
            excerpt += "..."
        return f"<#{self.id} {self.kind} {excerpt!r}>"


def _needle(pattern: re.Pattern[str]) -> str:
    """Plain ASCII that every match holds, in one case or the other. It spares the daemon most of a large log."""
    parser = getattr(re, "_parser", None)  # no public API shows a pattern's parts
    if parser is None:
        return ""  # the search is then only slower
    parts = parser.parse(pattern.pattern, pattern.flags)
    text = "".join(chr(value) if kind.name == "LITERAL" else "\n" for kind, value in parts)
    if pattern.flags & re.IGNORECASE:
        text = re.sub("(?i)[iks]", "\n", text)  # these then also match letters beyond ASCII
    runs = re.split(r"(?a)[^\w .,:=/()-]", text)
    return max(runs, key=len)[:100]


def _pages(after: int, **query: Any) -> Iterator[Entry]:
    while page := host.call("read_history", after=after, **query):
        yield from (Entry(**item) for item in page)
        after = page[-1]["id"]


def _running_cell(entries: list[Entry]) -> Entry | None:
    """The last cell, if it has no output yet."""
    for entry in reversed(entries):
        if entry.kind == "cell":
            return entry
        if entry.kind == "output":
            break
    return None


def _matching(pattern: re.Pattern[str], entries: Iterable[Entry]) -> list[Entry]:
    """The entries that match, each set to show the place."""
    found = []
    for entry in entries:
        if match := pattern.search(entry.text):
            entry._shown_from = max(0, match.start() - SHOWN_CHARS // 3)
            found.append(entry)
    return found


class History:
    """Every entry of this session, oldest first, whether or not it is still in the conversation.

    history[-5:]                             a sequence of entries, each with .id, .kind and .text
    history.get(id).text                     whole, even if it was shortened or compacted away
    history.search(regex, everywhere=False)  entries that match; everywhere adds the project's other sessions
    """

    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def _all(self) -> list[Entry]:
        after = self._entries[-1].id if self._entries else 0
        self._entries += list(_pages(after))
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
        pattern = re.compile(regex)
        own = self._all()
        running = _running_cell(own)
        found = _matching(pattern, (entry for entry in own if entry is not running))
        if everywhere:
            found += _matching(pattern, _pages(0, elsewhere=True, holding=_needle(pattern)))
        return sorted(found, key=lambda entry: entry.id)


def compact(instructions: str = "") -> None:
    """Once this cell has ended, replace the conversation with your summary of it. `instructions` say what the summary
    must keep. Variables, children, `history` and the user's own messages stay."""
    host.call("compact", instructions=instructions)


history = History()
preload(compact=compact, history=history)

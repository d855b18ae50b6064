"""Keeps pasted text from being taken for keys.

Textual's parser takes what follows an escape in a paste for keys, so that each line of a coloured
log would be sent. By the time that a public hook sees them, they look like keys that were typed.
So the parser is replaced, though it is private. The tests say when that stops working, and when it
is no longer needed.
"""

import re
from collections.abc import Iterable

from textual._xterm_parser import XTermParser
from textual.drivers import linux_driver
from textual.message import Message

from reprise.events.text import clean

PASTE_START = "\x1b[200~"
PASTE_END = "\x1b[201~"
_PASTED = re.compile(r"(?<=\x1b\[200~).*?(?=\x1b\[201~)", re.DOTALL)


class PasteCleaningParser(XTermParser):
    _held = ""  # input that ends in the middle of a paste

    def feed(self, data: str) -> Iterable[Message]:
        self._held += data
        if self._held.rfind(PASTE_START) > self._held.rfind(PASTE_END):
            return ()
        whole = self._held
        self._held = ""
        return super().feed(_PASTED.sub(_cleaned, whole))


def _cleaned(pasted: re.Match[str]) -> str:
    return clean(re.sub(r"\r\n?", "\n", pasted[0]))


def install() -> None:
    vars(linux_driver)["XTermParser"] = PasteCleaningParser

"""Text for the screen. All that a model, a cell or a user wrote is cleaned, and never read as markup."""

import re

from rich.console import RenderableType
from rich.text import Text

from reprise.events.text import clean, shorten

MAX_CHARS = 60_000
MAX_LINE_CHARS = 400
DIFF_COLOURS = {r"\+": "green", "-(?!---)": "red", "@@": "cyan"}  # by how a line starts


def plain(text: str, style: str = "") -> Text:
    """Return the text, with the lines of a diff in colour if it holds one."""
    shown = Text(shorten(clean(text).rstrip(), MAX_CHARS), style)
    if re.search(r"^@@ -\d", shown.plain, re.MULTILINE):
        for start, colour in DIFF_COLOURS.items():
            shown.highlight_regex(f"(?m)^{start}.*", f"not dim {colour}")
    return shown


def one_line(text: str, style: str = "") -> Text:
    words = clean(text[:MAX_LINE_CHARS]).split()
    return Text(" ".join(words), style)


def markdown(text: str) -> RenderableType:
    from reprise.tools.ui.markdown import ReplyMarkdown

    return ReplyMarkdown(clean(text))


def python(code: str) -> Text:
    from rich.syntax import Syntax

    shown = Syntax("", "ipython3", theme="ansi_dark").highlight(plain(code).plain)
    shown.right_crop(1)  # the line break that it adds
    shown.no_wrap = False
    shown.justify = None
    return shown

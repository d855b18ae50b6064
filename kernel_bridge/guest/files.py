"""`edit` and `view`, which every kernel starts with."""

import difflib
import glob
import io
import os
import re
from pathlib import Path
from typing import Any

from IPython.display import display

from reprise.events.text import shorten

_MAX_DIFF_CHARS = 2000
_LINE_BREAK = r"(?:\r\n|(?<!\r)\n)"


class EditError(Exception):
    """The file was left as it was."""


def edit(path: str | os.PathLike[str], old: str, new: str) -> None:
    """Replace the one occurrence of `old` in a file by `new`, and print the diff.

    `old` must match exactly once, whitespace included: add neighbouring lines to make it unique. Write "\\n" for a
    line break, whichever kind the file uses. Line endings, a BOM and the file's mode are kept.

        edit("app.py", "return a - b", "return a + b")
    """
    file = Path(path).expanduser().resolve()
    before = file.read_bytes().decode(errors="surrogateescape")
    old = old.replace("\r\n", "\n")
    new = new.replace("\r\n", "\n")
    if not old:
        raise EditError("`old` is empty. Give the text to replace.")
    if old == new:
        raise EditError("`old` and `new` are the same.")
    start, end = _find_once(before, old, path)
    if _uses_crlf(before, start):
        new = new.replace("\n", "\r\n")
    after = before[:start] + new + before[end:]
    _rewrite(file, after.encode(errors="surrogateescape"))
    _remove_bytecode(file)
    _print_diff(path, before, after)


def _find_once(text: str, old: str, path: str | os.PathLike[str]) -> tuple[int, int]:
    """Return the span of the one occurrence of `old`, with either kind of line break."""
    lines = [re.escape(line) for line in old.split("\n")]
    pattern = _LINE_BREAK.join(lines)
    matches = re.finditer(f"(?=({pattern}))", text)  # overlapping ones count too
    spans = [match.span(1) for match in matches]
    if not spans:
        raise EditError(f"`old` is not in {path}. {_hint(text, old)}")
    if len(spans) > 1:
        numbers = [text.count("\n", 0, start) + 1 for start, _ in spans[:10]]
        listed = ", ".join(map(str, numbers))
        raise EditError(f"`old` occurs {len(spans)} times in {path} (lines {listed}). Add neighbouring lines to it.")
    return spans[0]


def _hint(text: str, old: str) -> str:
    """Point to a line of the file that is nearly one of `old`'s, if there is one."""
    lines = text.splitlines()
    for wanted in old.splitlines():
        if not wanted.strip() or wanted in text:
            continue
        if close := difflib.get_close_matches(wanted, lines[:20_000], 1):
            line = close[0]
            number = lines.index(line) + 1
            return f"It has {wanted[:200]!r}, but line {number} is {line[:200]!r}."
    return "Read the file again and copy the text exactly, whitespace included."


def _uses_crlf(text: str, position: int) -> bool:
    """Whether the line at this position ends in CRLF. For a last line with no end, the one before counts."""
    line_end = text.find("\n", position)
    if line_end < 0:
        line_end = text.rfind("\n")
    return line_end > 0 and text[line_end - 1] == "\r"


def _remove_bytecode(file: Path) -> None:
    """Remove the cached copies. Python takes a file for unchanged if it has the same size and the same second."""
    for stale in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc"):
        stale.unlink(missing_ok=True)


def _print_diff(path: str | os.PathLike[str], before: str, after: str) -> None:
    diff = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""))
    hunks = diff[2:]  # without the names of the two files
    report = "\n".join([f"Edited {path}", *hunks])
    print(shorten(report, _MAX_DIFF_CHARS))


def _rewrite(file: Path, data: bytes) -> None:
    """Write in place, which keeps the mode, the owner and links. Grow first, so that a full disk damages nothing."""
    with open(file, "r+b", buffering=0) as raw:
        size = raw.seek(0, os.SEEK_END)
        try:
            rest = data[size:]
            while rest:
                written = raw.write(rest)
                rest = rest[written:]
        except OSError:
            raw.truncate(size)
            raise
        raw.seek(0)
        raw.write(data[:size])
        raw.truncate(len(data))


def view(image: Any) -> None:
    """Look at an image: a file's path, its bytes, a PIL image, a numpy array or a matplotlib figure.

    An array holds levels from 0 to 255, or from 0 to 1.
    Large images are shrunk, so crop to see detail. A cell shows at most 6. To read a text file, print it.
    """
    from PIL import Image

    file = io.BytesIO()
    if isinstance(image, str | os.PathLike):
        file.write(Path(image).expanduser().read_bytes())
    elif isinstance(image, bytes):
        file.write(image)
    elif hasattr(image, "savefig"):
        image.savefig(file, format="png", bbox_inches="tight")
    elif isinstance(image, Image.Image):
        image.save(file, "tiff")
    else:
        scale = 1
        if image.dtype != "uint8" and image.max() <= 1:
            scale = 255
        levels = (image * scale).clip(0, 255)
        Image.fromarray(levels.astype("uint8")).save(file, "tiff")
    # The shell finds the real type.
    display({"image/png": file.getvalue()}, raw=True)  # type: ignore[no-untyped-call]

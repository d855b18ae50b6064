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
    old, new = old.replace("\r\n", "\n"), new.replace("\r\n", "\n")
    if not old or old == new:
        raise EditError("`old` and `new` are the same." if old else "`old` is empty. Give the text to replace.")
    pattern = r"(?:\r\n|(?<!\r)\n)".join(map(re.escape, old.split("\n")))
    spans = [match.span(1) for match in re.finditer(f"(?=({pattern}))", before)]  # overlapping ones count too
    if not spans:
        raise EditError(f"`old` is not in {path}.{_nearest(before, old)}")
    if len(spans) > 1:
        lines = ", ".join(str(before.count("\n", 0, start) + 1) for start, _ in spans[:10])
        raise EditError(f"`old` occurs {len(spans)} times in {path} (lines {lines}). Add neighbouring lines to it.")
    start, end = spans[0]
    line_end = before.find("\n", start) if "\n" in before[start:] else before.rfind("\n")
    if line_end > 0 and before[line_end - 1] == "\r":
        new = new.replace("\n", "\r\n")
    after = before[:start] + new + before[end:]
    _rewrite(file, after.encode(errors="surrogateescape"))
    # Python takes a file for unchanged if it has the same size and was written in the same second.
    for stale in file.parent.glob(f"__pycache__/{glob.escape(file.stem)}.*.pyc"):
        stale.unlink(missing_ok=True)
    diff = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=2, lineterm=""))[2:]
    print(shorten("\n".join([f"Edited {path}", *diff]), _MAX_DIFF_CHARS))


def _nearest(text: str, old: str) -> str:
    lines = text.splitlines()
    for wanted in old.splitlines():
        if wanted.strip() and wanted not in text and (close := difflib.get_close_matches(wanted, lines[:20_000], 1)):
            return f" It has {wanted[:200]!r}, but line {lines.index(close[0]) + 1} is {close[0][:200]!r}."
    return " Read the file again and copy the text exactly, whitespace included."


def _rewrite(file: Path, data: bytes) -> None:
    """In place, which keeps the mode, the owner and links; growing first, so that a full disk damages nothing."""
    with open(file, "r+b", buffering=0) as raw:
        size = raw.seek(0, os.SEEK_END)
        try:
            rest = data[size:]
            while rest:
                rest = rest[raw.write(rest) :]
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
        scale = 255 if image.dtype != "uint8" and image.max() <= 1 else 1
        Image.fromarray((image * scale).clip(0, 255).astype("uint8")).save(file, "tiff")
    # The shell finds the real type.
    display({"image/png": file.getvalue()}, raw=True)  # type: ignore[no-untyped-call]

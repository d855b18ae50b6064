"""Text from outside, made fit for the log, a request and a terminal."""

import re
from pathlib import Path

from reprise.events.errors import UsageError

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SURROGATES = re.compile(r"[\ud800-\udfff]")


def encodable(text: str) -> str:
    """The same text, except for lone surrogates, which no JSON encoder accepts."""
    return text if text.isascii() else _SURROGATES.sub("\ufffd", text)


def clean(text: str) -> str:
    """Text as a terminal would leave it: no escapes or controls, and only the last state of a redrawn line."""
    text = _ESCAPES.sub("", encodable(text))
    if "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return _CONTROLS.sub("", text)


def shorten(text: str, limit: int, where: str = "") -> str:
    """The head and the tail, with the amount left out between them."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out{where} ...]\n{text[len(text) - half :]}"


def read_text(path: Path) -> str:
    """A file as people save it: with or without a BOM, and with any line ending."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text (at byte {error.start}): save it as UTF-8") from None

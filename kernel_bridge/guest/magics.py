"""Turning a cell's `!commands` and `%magics` into Python, and leaving all else exactly as it was written."""

import io
import re
from tokenize import TokenInfo
from typing import Any

from IPython.core import inputtransformer2 as ipython

_MAYBE_MAGIC = re.compile(r"^\s*[%!?,;/]|=\s*[%!]|\?\s*$")
_BEFORE_CELL_MAGIC = re.compile(r"\A(?:(?:#.*)?\n)+(?=%%)")  # models like to open with a comment


def _has_shell_escape(line: list[TokenInfo]) -> bool:
    return any(token.string == "!" for token in line)


class _Help(ipython.HelpEnd):
    @classmethod
    def find(cls, tokens_by_line: list[list[TokenInfo]]) -> Any:
        """Find a request for help, which `!ls file?` is not."""
        lines = [line for line in tokens_by_line if not _has_shell_escape(line)]
        return super().find(lines)  # type: ignore[no-untyped-call]


class Transformer(ipython.TransformerManager):
    """Transforms magics and nothing else.

    IPython's own tidies pasted text: it drops `>>>` and blanks lines of spaces, even in a string or a heredoc.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.token_transformers = [ipython.MagicAssign, ipython.SystemAssign, ipython.EscapedCommand, _Help]

    def transform_cell(self, cell: str) -> str:
        cell = _BEFORE_CELL_MAGIC.sub("", cell)
        cell = cell.removesuffix("\n") + "\n"
        lines = io.StringIO(cell, newline="\n").readlines()
        lines = ipython.leading_empty_lines(lines)  # type: ignore[no-untyped-call]
        if lines[0].startswith((" ", "\t")):
            lines = ipython.leading_indent(lines)  # type: ignore[no-untyped-call]
        lines = ipython.cell_magic(lines)  # type: ignore[no-untyped-call]
        if any(map(_MAYBE_MAGIC.search, lines)):  # IPython's tokenizer takes longer than most cells do
            lines = self.do_token_transforms(lines)  # type: ignore[no-untyped-call]
        return "".join(lines)

"""Turning a cell's `!commands` and `%magics` into Python, and leaving all else exactly as it was written."""

import io
import re
from tokenize import TokenInfo
from typing import Any

from IPython.core import inputtransformer2 as ipython

_MAYBE_MAGIC = re.compile(r"^\s*[%!?,;/]|=\s*[%!]|\?\s*$")
_BEFORE_CELL_MAGIC = re.compile(r"\A(?:(?:#.*)?\n)+(?=%%)")  # models like to open with a comment


class _Help(ipython.HelpEnd):
    @classmethod
    def find(cls, tokens_by_line: list[list[TokenInfo]]) -> Any:
        """`!ls file?` asks for no help."""
        lines = [line for line in tokens_by_line if all(token.string != "!" for token in line)]
        return super().find(lines)  # type: ignore[no-untyped-call]


class Transformer(ipython.TransformerManager):
    """IPython's own tidies pasted text: it drops `>>>` and blanks lines of spaces, even in a string or a heredoc."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.token_transformers = [ipython.MagicAssign, ipython.SystemAssign, ipython.EscapedCommand, _Help]

    def transform_cell(self, cell: str) -> str:
        cell = _BEFORE_CELL_MAGIC.sub("", cell).removesuffix("\n") + "\n"
        lines = ipython.leading_empty_lines(io.StringIO(cell, newline="\n").readlines())  # type: ignore[no-untyped-call]
        lines = ipython.cell_magic(ipython.leading_indent(lines) if lines[0].startswith((" ", "\t")) else lines)  # type: ignore[no-untyped-call]
        # Its tokenizer takes longer than most cells do.
        return "".join(self.do_token_transforms(lines) if any(map(_MAYBE_MAGIC.search, lines)) else lines)  # type: ignore[no-untyped-call]

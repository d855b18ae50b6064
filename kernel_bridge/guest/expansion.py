"""Python's values in a `!command`, as `{x}` or `$x`.

IPython's own expansion also takes what is the shell's: a loop's `$f`, `[0-9]{3}`, `{"a":1}` and awk's `{print}`.
"""

import ast
import contextlib
import os
import re
from typing import Any

_SHELL_SETS = re.compile(
    r"\bfor\s+(\w+)\s+in\b|\bread\s+([\w -]+)"
    r"|(?:^|[;(]|[&|] |\b(?:do|then|else|export|local) )\s*(\w+)=(?!\"?\$\{?\3\b)"
)
_PIECES = re.compile(
    r"\{\{(?!\s*\.)(?P<doubled>.*?)\}\}"  # but not a Go template's `{{.Name}}`
    r"|\$(?P<escaped>\$\w+)|\$(?P<name>\w+)|\$\{(?!\{)(?P<braced>[^}]*)\}"
    r"|\{(?P<code>[^{}]+?)(?P<form>(?:![rsa])?(?::[-+<>^#0-9.,_]*[a-z%]?)?)\}"
)


def expand(command: str, values: dict[str, Any]) -> str:
    shells = {name for names in _SHELL_SETS.findall(command) for name in " ".join(names).split()} | {*os.environ}

    def put(piece: re.Match[str]) -> str:
        name, quoted = piece["name"] or piece["braced"], command.count("'", 0, piece.start()) % 2
        if name in values and name not in shells and not quoted:
            return str(values[name])
        if piece["doubled"] is not None:
            return f"{{{expand(piece['doubled'], values)}}}"
        if piece["code"]:
            with contextlib.suppress(Exception):  # then it was not meant as Python
                code = ast.parse(piece["code"], mode="eval")
                named = any(isinstance(node, ast.Name) and node.id in values for node in ast.walk(code))
                if named and not isinstance(code.body, ast.Tuple):
                    return f"{{{piece['form']}}}".format(eval(piece["code"], values))
        return piece["escaped"] or piece[0]

    return _PIECES.sub(put, command)

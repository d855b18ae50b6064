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
    """Return the command with the values put in, and all that is the shell's left as it is."""
    shell_names = _shell_variables(command)

    def replace(piece: re.Match[str]) -> str:
        name = piece["name"] or piece["braced"]
        quoted = command.count("'", 0, piece.start()) % 2 == 1
        if name in values and name not in shell_names and not quoted:
            return str(values[name])
        if piece["doubled"] is not None:
            return "{" + expand(piece["doubled"], values) + "}"
        if piece["code"]:
            with contextlib.suppress(Exception):  # then it was not meant as Python
                if _uses_a_value(piece["code"], values):
                    template = "{" + piece["form"] + "}"
                    return template.format(eval(piece["code"], values))
        return piece["escaped"] or piece[0]

    return _PIECES.sub(replace, command)


def _shell_variables(command: str) -> set[str]:
    """Return the names that the environment has, or that the command itself sets."""
    names = set(os.environ)
    for groups in _SHELL_SETS.findall(command):
        names.update(" ".join(groups).split())
    return names


def _uses_a_value(code: str, values: dict[str, Any]) -> bool:
    expression = ast.parse(code, mode="eval")
    if isinstance(expression.body, ast.Tuple):  # the shell's `{a,b}`
        return False
    names = (node.id for node in ast.walk(expression) if isinstance(node, ast.Name))
    return any(name in values for name in names)

"""Paths in a fork, whose workspace is another folder than its origin's."""


def moved(path: str, old: str, new: str) -> str:
    """The path under the folder `new`, if it was under the folder `old`. Any other path stays as it is."""
    if f"{path}/".startswith(f"{old}/"):
        return new + path.removeprefix(old)
    return path

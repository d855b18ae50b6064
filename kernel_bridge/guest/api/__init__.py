"""The names that every kernel starts with."""

NAMES: dict[str, object] = {}

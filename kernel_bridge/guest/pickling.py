"""How variables are pickled, and which of them must share a pickle."""

import collections
import contextlib
import datetime
import functools
import gc
import importlib
import io
import pathlib
import re
import subprocess
import sys
from collections.abc import Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]

from reprise.kernel_bridge.guest import leftovers

_MAX_WALK = 5000  # objects per variable
_LARGE_BYTES = 4096
_ATOMS = {int, float, complex, bool, type(None), str, bytes, range, BuiltinFunctionType, re.Pattern}
_ATOMS |= {datetime.date, datetime.datetime, datetime.timedelta, pathlib.PosixPath}
_FROZEN = {tuple, frozenset}
_PLAIN = {list, dict, set, FunctionType, collections.Counter, collections.defaultdict, subprocess.CompletedProcess}
_CACHED = type(functools.cache(len))


def _namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _LiveGlobals:
    def __reduce__(self) -> Any:
        return _namespace, ()


def _import(name: str, submodules: list[str]) -> ModuleType:
    for submodule in submodules:
        importlib.import_module(submodule)
    return importlib.import_module(name)


def _submodules(module: ModuleType) -> Iterator[str]:
    """`import xml.dom` binds only `xml`."""
    for name, value in list(vars(module).items()) if "__path__" in vars(module) else ():
        if type(value) is ModuleType and name[0] != "_" and sys.modules.get(f"{module.__name__}.{name}") is value:
            yield f"{module.__name__}.{name}"
            if value.__name__ == f"{module.__name__}.{name}":
                yield from _submodules(value)


def _cached(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any, kernel_id: str) -> None:
        super().__init__(file)
        self._kernel_id = kernel_id
        self.globals_ref[id(_namespace())] = _LiveGlobals()

    def reducer_override(self, value: Any) -> Any:
        if leftover := leftovers.reduce(value):
            return leftover
        kind = type(value)
        if hasattr(kind, "__del__") and hasattr(kind, "close") and kind not in (io.StringIO, io.BytesIO):
            # cloudpickle would read a file, moving the kernel's offset, and a restored shelf would write a stale index.
            raise TypeError(f"a {kind.__name__} is a live handle, which cannot be saved")
        if kind is ModuleType and value.__name__ in sys.modules and value.__spec__:
            return _import, (value.__name__, list(_submodules(value)))
        if kind is _CACHED and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        if issubclass(kind, type) and value.__module__ == "__main__":
            # This id makes a class one class across pickles. A random one would change them in every snapshot.
            tracker = cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_CLASS
            tracker.setdefault(value, f"{self._kernel_id}-{id(value)}")
        reduced = super().reducer_override(value)
        if kind is FunctionType and value.__globals__ is _namespace() and reduced is not NotImplemented:
            reduced[2][1]["__globals__"] = {}  # each global is a variable in its own right
        return reduced


def _parts(value: Any) -> list[Any]:
    if type(value) is not FunctionType:
        return gc.get_referents(value)
    if value.__module__ != "__main__" and "<" not in value.__qualname__:
        return []
    parts = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values(), *vars(value).values()]
    for cell in value.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            parts.append(cell.cell_contents)
    return parts


def survey(root: Any) -> tuple[set[int], float]:
    """The objects near `root` whose identity matters, and its size, which is infinite unless it is plain data."""
    shared: set[int] = set()
    queue, size_bytes = [root], 0.0
    for value in queue:
        kind = type(value)
        if kind in _ATOMS:
            size_bytes += (size := sys.getsizeof(value))
            if size > _LARGE_BYTES or (value is root and kind in (str, bytes) and size > 256):
                shared.add(id(value))
        elif issubclass(kind, ModuleType | type):
            if issubclass(kind, type) and value.__module__ == "__main__":
                size_bytes = float("inf")
        elif id(value) not in shared and value is not _namespace():
            if kind not in _FROZEN or (value is root and value):
                shared.add(id(value))
            parts = _parts(value) if len(queue) < _MAX_WALK else []
            queue += parts[: _MAX_WALK - len(queue)]
            plain = (kind in _PLAIN or kind in _FROZEN) and len(queue) < _MAX_WALK
            size_bytes += sys.getsizeof(value) if plain else float("inf")
    return shared, size_bytes


def groups(values: dict[str, Any]) -> list[list[str]]:
    """The names, with those that share an object together."""
    group_of = {name: [name] for name in values}
    owners: dict[int, str] = {}
    for name, value in values.items():
        for other in {owners.setdefault(identity, name) for identity in survey(value)[0]}:
            if group_of[other] is not group_of[name]:
                merged = sorted(group_of[other] + group_of[name])
                group_of.update(dict.fromkeys(merged, merged))
    return list({id(group): group for group in group_of.values()}.values())

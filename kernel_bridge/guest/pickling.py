"""How variables are pickled, and which of them must share a pickle.

Stored pickles name this module and its `_namespace`, `_import` and `_cached`, so those keep their names and arguments.
"""

import collections
import contextlib
import datetime
import functools
import gc
import importlib
import io
import math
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
_LARGE_BYTES = 4096  # a larger atom is worth storing only once
_LARGE_STRING_BYTES = 256  # the same, for a variable that is itself a str or bytes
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
    """Yield the names of a package's public submodules that are loaded, since `import xml.dom` binds only `xml`."""
    if "__path__" not in vars(module):
        return
    for name, value in list(vars(module).items()):
        if type(value) is not ModuleType or name.startswith("_"):
            continue
        full_name = f"{module.__name__}.{name}"
        if sys.modules.get(full_name) is value:
            yield full_name
            if value.__name__ == full_name:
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
        if _is_handle(kind):
            # cloudpickle would read a file, moving the kernel's offset, and a restored shelf would write a stale index.
            raise TypeError(f"a {kind.__name__} is a live handle, which cannot be saved")
        if kind is ModuleType and value.__name__ in sys.modules and value.__spec__:
            return _import, (value.__name__, list(_submodules(value)))
        if kind is _CACHED and value.__module__ == "__main__":
            return _cached, (value.__wrapped__, value.cache_parameters())
        if issubclass(kind, type) and value.__module__ == "__main__":
            self._fix_class_id(value)
        reduced = super().reducer_override(value)
        if kind is FunctionType and value.__globals__ is _namespace() and reduced is not NotImplemented:
            _drop_globals(reduced)
        return reduced

    def _fix_class_id(self, kind: type) -> None:
        """Choose the id that makes a class one class across pickles.

        cloudpickle would draw a random one in each forked snapshot, and has no public way to set it. If its table
        is renamed, unchanged instances are merely stored again.
        """
        ids = getattr(cloudpickle.cloudpickle, "_DYNAMIC_CLASS_TRACKER_BY_CLASS", {})
        ids.setdefault(kind, f"{self._kernel_id}-{id(kind)}")


def _is_handle(kind: type) -> bool:
    if kind in (io.StringIO, io.BytesIO):
        return False
    return hasattr(kind, "__del__") and hasattr(kind, "close")


def _drop_globals(reduced: tuple[Any, ...]) -> None:
    """Take the globals out of a function that cloudpickle has reduced, since each is a variable in its own right."""
    _, slots = reduced[2]  # the state, whose shape is cloudpickle's own
    slots["__globals__"] = {}


def _parts(value: Any) -> list[Any]:
    """Return the objects that a value's pickle would hold."""
    if type(value) is not FunctionType:
        return gc.get_referents(value)
    if value.__module__ != "__main__" and "<" not in value.__qualname__:  # it is pickled by name
        return []
    parts = list(value.__defaults__ or ())
    if value.__kwdefaults__:
        parts += value.__kwdefaults__.values()
    parts += vars(value).values()
    for cell in value.__closure__ or ():
        with contextlib.suppress(ValueError):  # an empty cell
            parts.append(cell.cell_contents)
    return parts


def survey(root: Any) -> tuple[set[int], float]:
    """Return the ids of the objects near `root` whose identity matters, and its size in bytes.

    The size is infinite unless it is plain data. This runs after every cell, so the loop calls little.
    """
    shared: set[int] = set()
    size_bytes = 0.0
    if type(root) in (str, bytes) and sys.getsizeof(root) > _LARGE_STRING_BYTES:
        shared.add(id(root))
    queue = [root]
    for value in queue:
        kind = type(value)
        if kind in _ATOMS:
            size = sys.getsizeof(value)
            size_bytes += size
            if size > _LARGE_BYTES:
                shared.add(id(value))
        elif issubclass(kind, ModuleType | type):
            if issubclass(kind, type) and value.__module__ == "__main__":
                size_bytes = math.inf
        elif id(value) not in shared and value is not _namespace():
            if kind not in _FROZEN or (value is root and value):
                shared.add(id(value))
            room = _MAX_WALK - len(queue)
            if room > 0:
                queue += _parts(value)[:room]
            plain = kind in _PLAIN or kind in _FROZEN
            if plain and len(queue) < _MAX_WALK:
                size_bytes += sys.getsizeof(value)
            else:
                size_bytes = math.inf
    return shared, size_bytes


def groups(values: dict[str, Any]) -> list[list[str]]:
    """Return the names, with those that share an object together."""
    group_of = {name: [name] for name in values}
    owners: dict[int, str] = {}  # for each object, the first variable that reached it
    for name, value in values.items():
        shared, _ = survey(value)
        others = {owners.setdefault(identity, name) for identity in shared}
        for other in others:
            if group_of[other] is not group_of[name]:
                merged = sorted(group_of[other] + group_of[name])
                group_of.update(dict.fromkeys(merged, merged))
    distinct = {id(group): group for group in group_of.values()}
    return list(distinct.values())

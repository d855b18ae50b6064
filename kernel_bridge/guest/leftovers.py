"""Equivalents for what finished work leaves in variables and pickle refuses. None touches a file or a process."""

import asyncio
import concurrent.futures
import gzip
import io
import re
import subprocess
import tempfile
import threading
from types import CoroutineType, FunctionType, GeneratorType
from typing import Any

_TEXT_FILES = {io.TextIOWrapper, io.StringIO}
_FILES = {*_TEXT_FILES, io.BufferedReader, io.BufferedWriter, io.BufferedRandom, io.FileIO, io.BytesIO, gzip.GzipFile}
_FUTURES = {asyncio.Future, asyncio.Task, vars(asyncio.tasks)["_GatheringFuture"], concurrent.futures.Future}


def reduce(value: Any) -> tuple[Any, ...] | None:
    """As `__reduce__`, or None for anything that is not a leftover. Subclasses may hold more, so types are exact."""
    kind = type(value)
    file = value.file if kind is tempfile._TemporaryFileWrapper else value
    if type(file) in _FILES and file.closed:
        details = {name: getattr(value, name) for name in ("name", "mode") if hasattr(value, name)}
        return _closed_file, (type(file) in _TEXT_FILES, details)
    if kind in _FUTURES and value.done():
        error = None if value.cancelled() else value.exception()
        outcome = () if value.cancelled() else (error, value.result() if error is None else None)
        blank = kind if kind is concurrent.futures.Future else asyncio.Future
        return blank, (), outcome, None, None, _settle
    if kind is GeneratorType and value.gi_frame is None:
        return _exhausted, ()
    if kind is CoroutineType and value.cr_frame is None:
        return _awaited, ()
    if kind is re.Match:
        for method in "match", "fullmatch":
            again = method, value.re, value.string, value.start(), value.endpos
            if (match := _match(*again)) and match.regs == value.regs:
                return _match, again
    if kind is subprocess.Popen and value.returncode is not None:
        return _ended_process, (vars(value) | {"_waitpid_lock": None},)
    if kind is concurrent.futures.ThreadPoolExecutor and value._shutdown:
        return _closed_pool, ()
    if issubclass(kind, BaseException) and _has_own_init_only(kind):
        _, arguments, *state = value.__reduce__()
        return _error, (kind, arguments), *state
    return None


def _closed_file(text: bool, details: dict[str, Any]) -> io.IOBase:
    with io.StringIO() if text else io.BytesIO() as file:
        vars(file).update(details)
        return file


def _settle(future: Any, outcome: tuple[Any, ...]) -> None:
    if not outcome:
        future.cancel()
    elif outcome[0] is None:
        future.set_result(outcome[1])
    else:
        future.set_exception(outcome[0])
        future.exception()  # or asyncio would report it as never retrieved


def _exhausted() -> Any:
    (generator := (each for each in range(0))).close()
    return generator


def _awaited() -> Any:
    (coroutine := asyncio.sleep(0)).close()
    return coroutine


def _match(method: str, pattern: re.Pattern[Any], *arguments: Any) -> Any:
    return getattr(pattern, method)(*arguments)


def _ended_process(state: dict[str, Any]) -> Any:
    process = object.__new__(subprocess.Popen)
    vars(process).update(state, _waitpid_lock=threading.Lock())
    return process


def _closed_pool() -> Any:
    with concurrent.futures.ThreadPoolExecutor() as pool:
        return pool


def _has_own_init_only(kind: type[BaseException]) -> bool:
    """Pickle would call such an `__init__` with the exception's `args`, which are seldom what it takes."""
    methods = "__init__", "__new__", "__reduce__", "__reduce_ex__"
    own = [name for name in methods if type(getattr(kind, name)) is FunctionType]
    return own == ["__init__"] and not getattr(kind, "__slots__", ())


def _error(kind: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = kind.__new__(kind, *arguments)
    initialisers = (vars(base).get("__init__") for base in kind.__mro__ if issubclass(base, BaseException))
    next(each for each in initialisers if each and type(each) is not FunctionType)(error, *arguments)
    return error

"""Rewording every sentence that the deciders and the folds can write, as a later release might."""

import contextlib
import functools
import re
import sys
import types

import pytest

from reprise.actors.deciders import dispatch

PACKAGES = ("reprise.actors.deciders.", "reprise.projections.", "reprise.events.text")
STORED_FORMAT = ("reprise.projections.stored_wording",)
SENTENCE = re.compile(r"[A-Za-z]{2,} [a-z]{2,}")
MARK = "(in other words)"


def reworded(value):
    if isinstance(value, types.CodeType):
        return value.replace(co_consts=tuple(map(reworded, value.co_consts)))
    if isinstance(value, str) and SENTENCE.search(value):
        return f"{value} {MARK}"
    return value


@functools.cache
def changes():
    """Each attribute to set: the code of every function and method, and every module's own texts."""
    dispatch.table()
    found = []
    for name, module in list(sys.modules.items()):
        if not name.startswith(PACKAGES) or name in STORED_FORMAT:
            continue
        members = list(vars(module).values())
        for kind in vars(module).values():
            if isinstance(kind, type):
                members += vars(kind).values()
        for member in members:
            if isinstance(member, types.FunctionType) and member.__module__ == name:
                found.append((member, "__code__", reworded(member.__code__)))
        for attribute, value in vars(module).items():
            if isinstance(value, str) and attribute.isupper():
                found.append((module, attribute, reworded(value)))
    return found


@contextlib.contextmanager
def other_wording():
    with pytest.MonkeyPatch.context() as patch:
        for owner, attribute, value in changes():
            patch.setattr(owner, attribute, value)
        yield

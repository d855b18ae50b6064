"""The git program, cut off from the user's settings, hooks and remotes."""

import functools
import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from reprise.events.errors import RepriseError

# Not the user's PATH: it often starts inside the workspace, where a cell could plant a `git`.
PATH = f"/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin:{Path.home()}/.nix-profile/bin"
ENVIRON = {"PATH": PATH, "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1", "GIT_ALLOW_PROTOCOL": ""}  # and no HOME
SETTINGS = ("fsmonitor=", "hooksPath=/dev/null", "compression=1", "fsync=all", "fsyncMethod=fsync", "fsyncObjectFiles")


class GitFailed(RepriseError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


@functools.cache
def _program() -> list[str]:
    if not (program := shutil.which("git", path=PATH)):
        raise RepriseError(f"File checkpoints need git. Install it in one of {PATH}.")
    return [program, *(word for setting in SETTINGS for word in ("-c", f"core.{setting}"))]


def git(
    folder: Path,
    *arguments: str | Path,
    feed: bytes | IO[bytes] = b"",
    into: int | IO[bytes] = subprocess.PIPE,
    timeout_s: float = 1800,
    objects: Path | None = None,
) -> bytes:
    """The output of a command in the git folder `folder`."""
    data, stdin = (feed, None) if isinstance(feed, bytes) else (None, feed)
    command, environ = [*_program(), *arguments], {**ENVIRON, "GIT_DIR": os.path.abspath(folder)}
    if objects:
        environ["GIT_OBJECT_DIRECTORY"] = str(objects)
    try:
        done = subprocess.run(
            command,
            input=data,
            stdin=stdin,
            stdout=into,
            stderr=subprocess.PIPE,
            env=environ,
            cwd="/",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired as error:
        raise RepriseError(f"`git {arguments[0]}` took over {timeout_s} s in {folder}.") from error
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise GitFailed(f"`git {arguments[0]}` failed in {folder}: {reason}", done.returncode)
    return done.stdout or b""


def lines(words: Iterable[str]) -> bytes:
    return "".join(f"{word}\n" for word in words).encode()


def describe(folder: Path, ids: Iterable[str], objects: Path | None = None) -> dict[str, tuple[str, int]]:
    """The kind and size of those objects that exist."""
    rows = git(folder, "cat-file", "--batch-check", feed=lines(ids), objects=objects).decode().splitlines()
    return {row[0]: (row[1], int(row[2])) for row in map(str.split, rows) if len(row) == 3}

"""What the user has git ignore in every repository. That is often `.env`, which no checkpoint or commit should hold."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from reprise.kernel_bridge.files import disk
from reprise.kernel_bridge.files.objects import PATH

VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


def users_excludes(environ: Mapping[str, str]) -> bytes:
    home = environ.get("HOME", "/")
    folder, stamps = f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/git", []
    for file in f"{home}/.gitconfig", f"{folder}/config", environ.get("GIT_CONFIG_GLOBAL", ""):
        with contextlib.suppress(OSError):
            stamps.append(disk.stamp(os.stat(file)))
    variables = tuple((name, environ[name]) for name in VARIABLES if name in environ)
    with contextlib.suppress(OSError):  # git, too, goes on without it
        return Path((stamps and _named_file(variables, tuple(stamps))) or f"{folder}/ignore").read_bytes()
    return b""


@functools.lru_cache(8)
def _named_file(variables: tuple[tuple[str, str], ...], stamps: tuple[disk.Stamp, ...]) -> str:
    """git is asked again only when the stamps of its settings files change."""
    command, environ = ["git", "config", "--type=path", "core.excludesFile"], dict(variables, PATH=PATH)
    found = subprocess.run(command, env=environ, cwd="/", capture_output=True, timeout=10)
    return os.fsdecode(found.stdout).rstrip("\n")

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
    """The text of the user's global ignore file, or nothing if there is none."""
    home = environ.get("HOME", "/")
    config_home = environ.get("XDG_CONFIG_HOME") or f"{home}/.config"
    stamps = []
    for settings in (f"{home}/.gitconfig", f"{config_home}/git/config", environ.get("GIT_CONFIG_GLOBAL", "")):
        with contextlib.suppress(OSError):
            stamps.append(disk.stamp(os.stat(settings)))
    variables = tuple((name, environ[name]) for name in VARIABLES if name in environ)
    try:
        named = stamps and _named_file(variables, tuple(stamps))
        return Path(named or f"{config_home}/git/ignore").read_bytes()
    except OSError:  # git, too, goes on without it
        return b""


@functools.lru_cache(8)
def _named_file(variables: tuple[tuple[str, str], ...], stamps: tuple[disk.Stamp, ...]) -> str:
    """The file that git's settings name. git is asked again only when the stamps of those change."""
    command = ["git", "config", "--type=path", "core.excludesFile"]
    found = subprocess.run(command, env=dict(variables, PATH=PATH), cwd="/", capture_output=True, timeout=10)
    return os.fsdecode(found.stdout).rstrip("\n")

"""Finds what ordinary work must read outside the system's folders. The rest of the user's home stays hidden."""

import os
import re
import site
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from reprise.kernel_bridge.sandbox.environment import PATH_VARIABLES, SECRET_NAME, URL_WITH_LOGIN

# fmt: off
IN_HOME = (
    ".pyenv", ".rustup", ".cargo/bin", ".nvm", ".volta", ".rbenv", ".asdf", ".tool-versions", ".sdkman/candidates",
    ".bun/bin", ".deno/bin", ".elan", ".ghcup", ".opam", ".juliaup", ".conda/envs", ".local/lib", ".local/pipx/venvs",
    ".local/share/uv/python", ".local/share/uv/tools", ".local/share/pipx/venvs", ".local/share/mise/installs",
    ".cache/ms-playwright",
)
# Shown read-only while offline. With the network, tools must add to them, so they start empty in the cells' home.
DOWNLOADS = (".cargo/registry", ".cargo/git", "go/pkg/mod", ".m2/repository", ".cache/huggingface/hub")
# fmt: on
SETTINGS = (".cargo/config.toml", ".config/pip/pip.conf", ".config/uv/uv.toml")  # shown unless they hold a secret
MOVED_BY = {".cargo": "CARGO_HOME", "go": "GOPATH", ".config": "XDG_CONFIG_HOME", ".cache": "XDG_CACHE_HOME"}
INSTALLATION_MARKS = ("pyvenv.cfg", "conda-meta", "pkg/tool", "lib/jvm.cfg", "Cellar")


def own_files() -> Iterator[Path]:
    """Reprise's interpreter and packages. In an editable install each subpackage is a symlink."""
    package = Path(__file__).parents[2]
    yield from (Path(sys.prefix), Path(sys.base_prefix), Path(sys.executable), package.parent, *package.iterdir())
    yield from (Path(entry) for entry in sys.path if entry.endswith("-packages") or entry == site.USER_SITE)


def in_home(name: str, home: Path, environ: Mapping[str, str]) -> Path:
    first, _, rest = name.partition("/")
    return Path(environ.get(MOVED_BY.get(first, "")) or home / first, rest)


def home_names(home: Path, environ: Mapping[str, str], *, network: bool) -> Iterator[str]:
    yield from IN_HOME
    yield from () if network else DOWNLOADS
    for name in SETTINGS:
        if os.access(path := in_home(name, home, environ), os.R_OK):
            text = path.read_text(errors="replace")
            if not SECRET_NAME.search(text) and not URL_WITH_LOGIN.search(text):
                yield name


def from_variables(environ: Mapping[str, str]) -> Iterator[Path]:
    for name, value in environ.items():
        if PATH_VARIABLES.fullmatch(name):
            yield from _absolute(value)


def from_path(environ: Mapping[str, str], covered: Callable[[Path], bool]) -> Iterator[Path]:
    """Each folder on PATH, the programs that it links to, and the libraries beside them."""
    for folder in _absolute(environ.get("PATH", "")):
        if covered(folder) or not os.access(folder, os.R_OK) or not folder.is_dir():
            continue
        yield folder
        links = [Path(entry) for entry in os.scandir(folder) if entry.is_symlink() and os.access(entry, os.X_OK)]
        yield from links
        for programs in {folder, *(link.parent / link.readlink().parent for link in links)}:
            if programs.name == "bin":
                yield from (programs.parent / name for name in ("lib", "lib64", "libexec", "include", "share"))


def installations(environ: Mapping[str, str], workspace: Path) -> Iterator[Path]:
    """Whole prefixes, such as a venv and its base. A cell can forge the way there, but not the marks it ends at."""
    prefixes = [folder.parent for folder in _absolute(environ.get("PATH", ""))]
    prefixes += [*_absolute(environ.get("VIRTUAL_ENV", "")), *_absolute(environ.get("CONDA_PREFIX", ""))]
    for prefix in dict.fromkeys([*prefixes, workspace / ".venv"]):
        if any(os.path.exists(f"{prefix}/{mark}") for mark in INSTALLATION_MARKS):
            yield prefix
        if os.path.isfile(f"{prefix}/pyvenv.cfg"):
            with open(prefix / "pyvenv.cfg", errors="replace") as file:
                named = re.findall(r"^home *= *(/[^\0\n]*)$", file.read(4096), re.MULTILINE)
            for programs in (*map(Path, named), Path(os.path.realpath(prefix / "bin/python")).parent):
                if any(programs.parent.glob("lib/python3*/os.py")):
                    yield programs.parent


def _absolute(search_path: str) -> list[Path]:
    return [Path(entry) for entry in dict.fromkeys(search_path.split(os.pathsep)) if entry.startswith("/")]

"""The environment of cells."""

import re
from collections.abc import Mapping
from pathlib import Path

from reprise.events.values import Rights

# Variables that name something a toolchain reads, which the sandbox therefore shows.
PATH_VARIABLES = re.compile(
    r"PYTHONPATH|(LD_|DYLD_)?LIBRARY_PATH|CPATH|PKG_CONFIG_PATH|NODE_PATH|GOROOT|SDKROOT|DEVELOPER_DIR|NVM_DIR"
    r"|(PYENV|RBENV|DOTNET)_ROOT|(RUSTUP|JAVA|CUDA|VOLTA|GEM)_HOME|(CUDA|ROCM|GEM)_PATH|UV_PYTHON_INSTALL_DIR"
    r"|(NIX_)?SSL_CERT_(FILE|DIR)|(REQUESTS|CURL)_CA_BUNDLE|NODE_EXTRA_CA_CERTS|GIT_SSL_CAINFO|PIP_CERT"
)
ALLOWED = re.compile(
    r"PATH|VIRTUAL_ENV|CONDA_(PREFIX|DEFAULT_ENV|EXE)|USER|LOGNAME|SHELL|TZ|LANG|LANGUAGE|LC_\w+|CI|CC|CXX"
    r"|(C|CPP|CXX|LD|MAKE|RUST|GO)FLAGS|PYTHON(UTF8|WARNINGS|DONTWRITEBYTECODE|IOENCODING)|PYENV_VERSION|NODE_ENV"
    r"|RUSTUP_TOOLCHAIN|RUST_BACKTRACE|GO(PROXY|PRIVATE|SUMDB|TOOLCHAIN)|\w+_NUM_THREADS|\w+_VISIBLE_DEVICES"
    r"|OPENBLAS_\w+|(PIP|UV)_((EXTRA_)?INDEX_URL|DEFAULT_(INDEX|TIMEOUT)|NATIVE_TLS|PYTHON)"
    r"|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)|EMAIL|(?i:(https?|all|no)_proxy|npm_config_registry)"
)
SECRET_NAME = re.compile(r"(API|ACCESS|PRIVATE)_?KEY|_KEY$|TOKEN(?!IZER)|SECRET|PASSW(OR)?D", re.IGNORECASE)
URL_WITH_LOGIN = re.compile(r"://[^/\s@]+@|^[^/\s@:]+:[^/\s@]+@")
UNATTENDED = {
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_ASKPASS", "SSH_ASKPASS", "SUDO_ASKPASS"), "false"),
    "GIT_EDITOR": "true",  # keeps git's prepared message, so `rebase --continue` works and a bare `commit` aborts
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "PIP_NO_INPUT": "1",
    "DEBIAN_FRONTEND": "noninteractive",
    "TERM": "dumb",
}


def cell_environment(rights: Rights, environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    if rights.sandbox == "off":
        kept = {name: value for name, value in environ.items() if not SECRET_NAME.search(name)}
    else:
        kept = {
            name: value
            for name, value in environ.items()
            if (ALLOWED.fullmatch(name) or PATH_VARIABLES.fullmatch(name)) and not URL_WITH_LOGIN.search(value)
        }
        # Tools keep their caches under HOME, so this one line keeps cells out of the user's.
        kept |= {"HOME": str(scratch / "home"), "TMPDIR": str(scratch / "tmp")}
    kept |= UNATTENDED | {name: environ[name] for name in rights.env if name in environ}
    if rights.python_path:
        kept["PYTHONPATH"] = ":".join(filter(None, (*rights.python_path, kept.get("PYTHONPATH"))))
    return kept

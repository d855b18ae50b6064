"""The packages of `--with`: each set is installed once, into a folder of its own in Reprise's home."""

import hashlib
import re
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import uv
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from reprise.events.errors import RepriseError, UsageError
from reprise.events.home import Home
from reprise.events.text import clean, shorten
from reprise.kernel_bridge.sandbox.environment import URL_WITH_LOGIN

TIMEOUT_S, SLOW_S = 1800, 5
KERNEL = ("ipython", "jupyter-client", "cloudpickle", "msgspec", "psutil")  # loaded before the first cell
SETTINGS = re.compile(
    r"UV_(DEFAULT_INDEX|(EXTRA_|NO_)?INDEX\w*|FIND_LINKS|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|HTTP_\w+|OFFLINE"
    r"|EXCLUDE_NEWER)|SSL_\w+|HOME|XDG_CONFIG_\w+|NETRC|(?i:(https?|all|no)_proxy)"
)
FROM_PIP = {"INDEX_URL": "UV_INDEX_URL", "EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL", "CERT": "SSL_CERT_FILE"}


def kernel_versions() -> dict[str, str]:
    """A loaded module cannot be swapped, so whatever is installed has to work with these."""
    versions: dict[str, str] = {}
    queue = list(KERNEL)
    for name in map(canonicalize_name, queue):
        if name not in versions:
            found = metadata.distribution(name)
            versions[name], needs = found.version, map(Requirement, found.requires or ())
            queue += [need.name for need in needs if not need.marker or need.marker.evaluate({"extra": ""})]
    return versions


def _requirement(text: str) -> str:
    try:
        if not (parsed := Requirement(text)).url:
            return str(parsed)
    except InvalidRequirement:
        pass
    raise UsageError(f"--with {text!r}: name a package in an index, such as pandas or 'pandas>=2', not a path or URL")


def install(
    home: Home, requirements: Sequence[str], environ: Mapping[str, str], say: Callable[[str], None] = lambda _: None
) -> Path:
    """Blocks until the folder is whole. Only wheels are taken, since a build would run code outside the sandbox."""
    wanted = sorted(set(map(_requirement, requirements)))
    pins = "".join(f"{name}=={version}\n" for name, version in kernel_versions().items())
    key = repr((wanted, pins, sys.implementation.cache_tag, sysconfig.get_platform()))
    folder = home.folder / "packages" / hashlib.sha256(key.encode()).hexdigest()[:16]
    if folder.exists():
        return folder
    variables = {ours: environ[f"PIP_{name}"] for name, ours in FROM_PIP.items() if environ.get(f"PIP_{name}")}
    variables |= {name: value for name, value in environ.items() if SETTINGS.fullmatch(name)}
    command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-cache", "--no-build", "--compile-bytecode"]
    command += [f"--find-links={link}" for link in environ.get("PIP_FIND_LINKS", "").split()]
    command += ["--no-index"] * (environ.get("PIP_NO_INDEX", "").lower() in ("1", "true", "yes", "on"))
    slow = threading.Timer(SLOW_S, say, [f"still installing {', '.join(wanted)}"])
    try:
        slow.start()
        folder.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            done = subprocess.run(
                [*command, "--python", sys.executable, "--target", f"{staging}/site", "--constraints", "-", *wanted],
                input=pins.encode(),
                capture_output=True,
                cwd="/",  # uv reads the settings of any project above it
                env=variables | {"TMPDIR": staging},
                timeout=TIMEOUT_S,
            )
            if not done.returncode:
                return Path(staging, "site").rename(folder)
        why = URL_WITH_LOGIN.sub("://", " ".join(clean(done.stderr.decode(errors="replace")).split()))
    except subprocess.TimeoutExpired:
        why = f"it took over {TIMEOUT_S // 60} minutes"
    except OSError as error:
        why = str(error)
    finally:
        slow.cancel()
    if folder.exists():  # another command was quicker
        return folder
    held = " ".join(pin for pin in pins.split() if pin in why)
    why = shorten(why.removeprefix("error: "), 600).replace("\n", " ") + f" (the kernel runs on {held})" * bool(held)
    raise RepriseError(f"--with cannot install {', '.join(wanted)}: {why}")

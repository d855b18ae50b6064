"""Reads a cell's output for signs of the sandbox, and names the flag that would allow what it denied."""

import os
import re
import shlex
from collections.abc import Collection, Sequence
from pathlib import Path

from reprise.kernel_bridge.sandbox.policy import GPU_DEVICES, Policy, matches, within

SCANNED_CHARS, LINE_CHARS, MAX_LINES = 16_000, 1000, 20
# fmt: off
NETWORK = (
    "network is unreachable", "temporary failure in name resolution", "could not resolve host", "eai_again",
    "enetunreach", "temporary failure resolving", "nodename nor servname",
)
GPU = ("no nvidia driver", "no cuda gpus", "no cuda-capable device", "nvidia-smi has failed", "no hip gpus")
REFUSED = ("read-only file system", "permission denied", "operation not permitted", "resource busy")
UNSET = ("keyerror", "not set", "be set", "unbound variable", "environment variable")
# fmt: on
PATH = re.compile(r"""['"\u2018`]([^'"\u2019`]+)['"\u2019]|(?<![^\s(])([^\s:'"]+)(?=: [A-Z])""")
WRITING = re.compile(
    r"read-only|cannot (create|touch|remove|move)|could not (lock|write)|unable to create|changing (perm|owner|group)"
)


def explain(output: str, policy: Policy, withheld: Collection[str], protected: Sequence[Path]) -> str:
    text = output if len(output) <= 2 * SCANNED_CHARS else f"{output[:SCANNED_CHARS]}\n{output[-SCANNED_CHARS:]}"
    lowered = text.lower()
    if not policy.rights.allow_net and any(sign in lowered for sign in NETWORK):
        if policy.rights.allow_hosts:
            return "The sandbox has no network but the proxy in $HTTPS_PROXY; --allow-net would allow the rest."
        return "The sandbox has no network; --allow-net would allow it, or --allow-host HOST one host."
    if policy.rights.allow_hosts and not policy.rights.allow_net and "connection refused" in lowered:
        return "The sandbox's loopback is its own; --allow-host localhost:PORT would allow a port of the host's."
    if not policy.rights.allow_gpu and any(sign in lowered for sign in GPU) and matches(GPU_DEVICES):
        return "The sandbox hides the GPU; --allow-gpu would allow it."
    signs = [sign for sign in (*REFUSED, *UNSET, "no such file") if sign in lowered]
    lines = [line[:LINE_CHARS] for line in text.splitlines() if any(map(line.lower().__contains__, signs))]
    for line in reversed(lines[-MAX_LINES:]):
        if any(sign in line.lower() for sign in UNSET):
            for name in re.findall(r"\b[A-Z][A-Z0-9_]+\b", line):
                if name in withheld:
                    return f"The sandbox withholds ${name}; --env {name} would pass it."
            continue
        for quoted, bare in PATH.findall(line.replace("\0", "")):
            if hint := _explain_path(quoted or bare, line.lower(), policy, protected):
                return hint
    return ""


def _explain_path(named: str, line: str, policy: Policy, protected: Sequence[Path]) -> str:
    refused = any(sign in line for sign in REFUSED)
    path = os.path.realpath(os.path.join(policy.workspace, named))
    if within(path, policy.rights.workspace):
        path = policy.workspace + path.removeprefix(policy.rights.workspace)
    if within(path, home := f"{policy.scratch}/home") and not refused:
        path = policy.home + path.removeprefix(home)
        if not os.path.exists(path):
            return ""
    access, exists, writing = policy.access(path), os.path.exists(path), WRITING.search(line)
    if refused and (writing or "busy" in line) and any(within(path, str(fixed)) for fixed in protected):
        return f"The sandbox protects {path}; only the user can change it."
    nearest = path if exists else os.path.dirname(path)
    if access == "write" and refused and os.getuid() == 0 and os.path.exists(nearest) and os.stat(nearest).st_uid:
        return (
            f"{nearest} belongs to another user; the user can allow this with `chown -R root {shlex.quote(nearest)}`."
        )
    if access == "write" or (access == "read" and not refused) or any(within(path, top) for top in ("/proc", "/dev")):
        return ""
    if any(within(path, folder) for folder in policy.private) and not within(path, policy.workspace):
        return "The sandbox guards Reprise's own state; no flag allows it." if exists else ""
    if access == "none" and exists and not writing:
        hint = f"The sandbox hides {path}; --allow-read {shlex.quote(path)} (or --allow-write) would allow it."
        return hint if os.access(path, os.R_OK) else ""
    target = path if exists else os.path.dirname(path)
    # Missing from a folder that the cell can see, a program that is not executable, or barred to the user too.
    visible = target == "/tmp" or any(within(shown, target) for shown in policy.paths)
    if (visible and not refused) or (exists and not writing and "errno" not in line) or not os.access(target, os.W_OK):
        return ""
    if policy.rights.read_only:
        return "The session is read-only; dropping --read-only would allow writing in the workspace."
    if target == "/tmp":
        return "The sandbox bars writing to /tmp; use $TMPDIR, or --allow-write /tmp would allow it."
    return f"The sandbox bars writing to {target}; --allow-write {shlex.quote(target)} would allow it."

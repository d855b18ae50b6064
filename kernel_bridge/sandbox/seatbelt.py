"""The policy as a Seatbelt profile for macOS, in which the last matching rule wins. It has never been run."""

import json
from collections.abc import Sequence
from pathlib import Path

from reprise.kernel_bridge.sandbox.policy import Policy

BASE = """(version 1)
(deny default)
(allow process-fork process-exec sysctl-read file-read-metadata ipc-posix-sem ipc-posix-shm pseudo-tty)
(allow signal process-info* (target same-sandbox))
(allow file-read* (literal "/"))
(allow file-read* file-write-data file-ioctl (regex #"^/dev/(null|zero|u?random|ptmx|dtracehelper|fd/[0-9]+)$"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.logger"))
(allow system-socket (socket-domain AF_UNIX))"""
NETWORK = """(allow system-socket)
(allow network* (local ip) (remote ip))
(allow network-outbound (literal "/private/var/run/mDNSResponder"))
(allow mach-lookup (global-name-regex #"^com[.]apple[.](trustd|dnssd|networkd|SystemConfiguration)"))"""
GPU = """(allow iokit-open iokit-get-properties)
(allow mach-lookup (global-name "com.apple.MTLCompilerService"))"""


def profile(policy: Policy, locked: Sequence[Path]) -> str:
    def rule(action: str, path: str | Path, scope: str = "subpath") -> str:
        return f"({action} ({scope} {json.dumps(str(path), ensure_ascii=False)}))"

    lines = [BASE, NETWORK if policy.rights.allow_net else "", GPU if policy.rights.allow_gpu else ""]
    for path, access in sorted(policy.paths.items()):
        lines.append(rule("deny file-read-data" if access == "none" else "allow file-read-data file-read-xattr", path))
        lines.append(rule("allow file-write*" if access == "write" else "deny file-write*", path))
    lines.append(rule("allow network-bind network-inbound network-outbound", policy.scratch))
    lines += [rule("deny file-write*", path) for path in locked]
    above = {folder for path in (*locked, *map(Path, policy.private)) for folder in path.parents}
    lines += [rule("deny file-write-unlink", folder, "literal") for folder in sorted(above)]
    return "\n".join(lines)

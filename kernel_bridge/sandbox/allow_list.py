"""What `--allow-host` lets through. No I/O."""

import ipaddress
import re
from collections.abc import Iterable

from reprise.events.errors import UsageError

WEB_PORTS = (80, 443)
LOCALHOST = ("127.0.0.1", "::1")
NAT64 = ipaddress.ip_network("64:ff9b::/96")
# A name's last label starts with a letter: resolvers read `127.1` and `0x7f000001` as addresses.
FORM = re.compile(
    r"(?:((?:\*\.)?(?:[\w-]{1,63}\.)*[a-z][\w-]{0,62})\.?|([\d.]+)|\[([\da-f:.]+)\])(?::(\d{1,5}))?", re.A
)


def split(text: str) -> tuple[str, int]:
    """A host in its one spelling, and its port or 0. Raises ValueError."""
    if len(text) > 260 or not (found := FORM.fullmatch(text.lower())) or not 0 < int(found[4] or 1) < 65536:
        raise ValueError("that is not a host and port")
    return found[1] or str(ipaddress.ip_address(found[2] or found[3])), int(found[4] or 0)


def flag(host: str, port: int) -> str:
    return "--allow-host " + (f"[{host}]" if ":" in host else host) + f":{port}" * (port not in WEB_PORTS)


class AllowList:
    def __init__(self, given: Iterable[str]) -> None:
        self._rules: list[tuple[str, int]] = []
        for text in given:
            try:
                host, port = split(text)
            except ValueError:
                raise UsageError(f"--allow-host {text!r}: give NAME, NAME:PORT, *.NAME or an IP address") from None
            self._rules += [(host, each) for each in ([port] if port else WEB_PORTS)]

    def names(self, host: str, port: int) -> bool:
        rules = (rule for rule, allowed in self._rules if allowed == port)
        return any(host.endswith(rule[1:]) if rule[0] == "*" else host == rule for rule in rules)

    def admits(self, address: str, port: int) -> bool:
        """Whether an allowed name may lead here. Whoever runs its DNS must not choose a private address."""
        ip = ipaddress.ip_address(address)
        if self.names(str(ip), port) or (address in LOCALHOST and self.names("localhost", port)):
            return True
        if isinstance(ip, ipaddress.IPv6Address):
            ip = ipaddress.IPv4Address(ip.packed[-4:]) if ip in NAT64 else ip.ipv4_mapped or ip.sixtofour or ip
        return ip.is_global and not (ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False))

    def loopback(self) -> dict[tuple[str, int], str]:
        """Each address and port of the sandbox's loopback that leads to the host's, with the name it was given."""
        local = (rule for rule in self._rules if re.fullmatch(r"localhost|127\.[\d.]+|::1", rule[0]))
        return {(LOCALHOST[0] if host == "localhost" else host, port): host for host, port in local}

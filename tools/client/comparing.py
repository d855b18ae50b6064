"""Comparing two moments. It is apart from replay, since it needs no decider."""

from reprise.tools.client.connection import Client
from reprise.tools.travel.compare import compare_moments


def differences(client: Client, first: str, second: str) -> dict[str, str]:
    """Compare two sessions or events. Returns a diff for each heading, which is "" where the two agree."""
    return compare_moments(client.home, client.log, first, second)

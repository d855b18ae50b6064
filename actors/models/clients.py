"""SDK clients that are set up by the environment of the user's command, not the daemon's."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import TypeVar, cast

from reprise.actors.models.exchange import ServiceFault

Client = TypeVar("Client")


def client_for(connect: Callable[[], Client], prefix: str, environ: dict[str, str]) -> Client:
    """Trees with the same keys, endpoint, proxy and certificates share a client, and so its connections."""
    relevant = [(k, v) for k, v in environ.items() if k.startswith((prefix, "SSL_CERT_")) or k[-6:].upper() == "_PROXY"]
    return cast(Client, _build(connect, frozenset(relevant)))


@lru_cache(maxsize=32)
def _build(connect: Callable[[], object], variables: frozenset[tuple[str, str]]) -> object:
    # The SDKs and their HTTP library read `os.environ` once, as a client is built. The daemon's own has none of these.
    os.environ.update(variables)
    try:
        return connect()
    except Exception as error:  # a bad URL, proxy or certificate file, each with an exception of its own
        names = ", ".join(sorted(name for name, _ in variables))
        raise ServiceFault(
            "fatal", f"cannot set up the connection to the model service ({error}): check {names}"
        ) from error
    finally:
        for name, _ in variables:
            del os.environ[name]

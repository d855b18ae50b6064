"""SDK clients that are set up by the environment of the user's command, not the daemon's."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar

import trio

from reprise.actors.models.exchange import setup_fault

SdkClient = TypeVar("SdkClient")
MAX_CLIENTS = 32
CLOSE_TIMEOUT_S = 5
# By what they were built from, with the latest used last. Connections belong to one run of the actors.
_CLIENTS = trio.lowlevel.RunVar[dict[object, Any]]("clients")


@contextlib.asynccontextmanager
async def open_clients() -> AsyncIterator[None]:
    clients: dict[object, Any] = {}
    _CLIENTS.set(clients)
    try:
        yield
    finally:
        with trio.move_on_after(CLOSE_TIMEOUT_S, shield=True):
            for client in clients.values():
                await client.close()


def client_for(connect: Callable[[], SdkClient], prefix: str, environ: Mapping[str, str]) -> SdkClient:
    """Return what `connect` builds when it sees the variables of `environ` that start with `prefix`.

    Trees with the same keys, endpoint, proxy and certificates share a client, and so its connections.
    """
    clients = _CLIENTS.get()
    variables = _relevant(prefix, environ)
    key = (connect, prefix, frozenset(variables.items()))
    client: SdkClient = clients.pop(key, None) or _build(connect, prefix, variables)
    clients[key] = client
    if len(clients) > MAX_CLIENTS:
        oldest = next(iter(clients))
        del clients[oldest]  # not closed, since a call may still be using it
    return client


def _relevant(prefix: str, environ: Mapping[str, str]) -> dict[str, str]:
    prefixes = (prefix, "SSL_CERT_")
    return {
        name: value for name, value in environ.items() if name.startswith(prefixes) or name[-6:].upper() == "_PROXY"
    }


def _build(connect: Callable[[], SdkClient], prefix: str, variables: dict[str, str]) -> SdkClient:
    # The SDKs and their HTTP library read `os.environ` once, as a client is built.
    wanted = dict.fromkeys(_relevant(prefix, os.environ)) | variables
    changes = {name: value for name, value in wanted.items() if os.environ.get(name) != value}
    before = {name: os.environ.get(name) for name in changes}
    _set_variables(changes)
    try:
        return connect()
    except Exception as error:  # a bad URL, proxy or certificate file, each with an exception of its own
        names = ", ".join(sorted(variables))
        message = f"cannot set up the connection to the model service ({error}): check {names}"
        raise setup_fault(message) from error
    finally:  # in-process, this is the caller's environment
        _set_variables(before)


def _set_variables(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            del os.environ[name]
        else:
            os.environ[name] = value

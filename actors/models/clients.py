"""SDK clients that are set up by the environment of the user's command, not the daemon's."""

import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, TypeVar, cast

import trio

from reprise.actors.models.exchange import ServiceFault

Client = TypeVar("Client")
MAX_CLIENTS = 32
_CLIENTS = trio.lowlevel.RunVar[dict[object, Any]]("clients")  # connections belong to one run of the actors


@contextlib.asynccontextmanager
async def open_clients() -> AsyncIterator[None]:
    _CLIENTS.set(clients := dict[object, Any]())
    try:
        yield
    finally:
        with trio.move_on_after(5, shield=True):
            for client in clients.values():
                await client.close()


def client_for(connect: Callable[[], Client], prefix: str, environ: Mapping[str, str]) -> Client:
    """Trees with the same keys, endpoint, proxy and certificates share a client, and so its connections."""
    clients, key = _CLIENTS.get(), (connect, prefix, frozenset(_relevant(prefix, environ).items()))
    clients[key] = clients.pop(key, None) or _build(*key)
    if len(clients) > MAX_CLIENTS:
        del clients[next(iter(clients))]  # not closed, since a call may still be using it
    return cast(Client, clients[key])


def _relevant(prefix: str, environ: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in environ.items() if k.startswith((prefix, "SSL_CERT_")) or k[-6:].upper() == "_PROXY"}


def _put(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        os.environ.pop(name) if value is None else os.environ.update({name: value})


def _build(connect: Callable[[], object], prefix: str, variables: frozenset[tuple[str, str]]) -> object:
    # The SDKs and their HTTP library read `os.environ` once, as a client is built.
    wanted = dict.fromkeys(_relevant(prefix, os.environ)) | dict(variables)
    before = {name: os.environ.get(name) for name, value in wanted.items() if os.environ.get(name) != value}
    _put({name: wanted[name] for name in before})
    try:
        return connect()
    except Exception as error:  # a bad URL, proxy or certificate file, each with an exception of its own
        names = ", ".join(sorted(name for name, _ in variables))
        raise ServiceFault(
            "fatal", f"cannot set up the connection to the model service ({error}): check {names}"
        ) from error
    finally:  # in-process, this is the caller's environment
        _put(before)

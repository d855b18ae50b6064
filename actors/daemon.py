"""The daemon process: one for each home, started by the keeper."""

import contextlib
import logging
import os
import resource
import secrets
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
import trio
import zmq

from reprise.actors.control import Control
from reprise.actors.supervisor import first_cause
from reprise.actors.system import open_system
from reprise.events.errors import RepriseError
from reprise.events.home import Home, write_private
from reprise.events.messages import Card, Tuning
from reprise.events.version import VERSION
from reprise.kernel_bridge.wire import Socket

OPEN_FILES = 8192
MAX_FOLDER_BYTES = 80  # the path of a socket may have 103 bytes on macOS
REFUSED = 3  # an exit code that a restart would not cure
logger = logging.getLogger(__name__)


@contextlib.contextmanager
def socket_folder(home: Home) -> Iterator[Path]:
    folder = home.folder / "run"
    if len(bytes(folder)) > MAX_FOLDER_BYTES:
        folder = Path(tempfile.mkdtemp(prefix="reprise-", dir="/tmp")).resolve()
    shutil.rmtree(folder, ignore_errors=True)  # the sockets of a daemon that was killed
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


async def serve(
    home: Home, environs: dict[str, dict[str, str]], remember: Callable[[str], None], tuning: Tuning
) -> None:
    context = zmq.Context()
    context.set(zmq.MAX_SOCKETS, OPEN_FILES)
    with socket_folder(home) as sockets, trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_system(home, context, sockets, environs, tuning) as runtime, trio.open_nursery() as tasks:
            card = Card(os.getpid(), VERSION, f"ipc://{sockets}/control", secrets.token_hex(16))
            socket = Socket(context, zmq.ROUTER)
            socket.raw.bind(card.address)
            control = Control(runtime, socket, card.token, remember)

            async def stop_on_signal() -> None:
                await anext(signals)
                control.scope.cancel()

            tasks.start_soon(stop_on_signal)
            write_private(home.card, msgspec.json.encode(card))
            await control.run()
            home.card.unlink(missing_ok=True)
            tasks.cancel_scope.cancel()


def main(home: Home, environs: dict[str, dict[str, str]], remember: Callable[[str], None], tuning: Tuning) -> int:
    logging.basicConfig(format="%(asctime)s %(message)s")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, OPEN_FILES)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, most), hard))
    try:
        trio.run(serve, home, environs, remember, tuning)
    except Exception as error:
        cause = first_cause(error)
        if not isinstance(cause, RepriseError):
            logger.exception("the daemon failed")
        logger.error("%s", cause)  # a client shows the last line
        return REFUSED if isinstance(cause, RepriseError) else 1
    return 0

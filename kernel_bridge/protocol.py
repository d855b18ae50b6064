"""What the host and the guest agree on.

A kernel speaks the Jupyter protocol, with a few more message types on the shell socket. The host's cells write
straight to a pipe and not to iopub: that keeps Python's and subprocesses' output in order, and loses none in a crash.
"""

import json
import sys
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from reprise.events.text import encodable
from reprise.events.values import Image
from reprise.kernel_bridge.sandbox.entry import Ticket

if TYPE_CHECKING:
    from jupyter_client.session import Session

HOST = b"host"  # the host's routing id on the shell socket
PORTS = {"shell": 1, "iopub": 2, "control": 3, "hb": 4}
FRESH_LINE = "\x1e"  # in the output pipe: a line break, unless one came just before
MAX_MESSAGE_BYTES = 16_000_000
MAX_IMAGES = 6
MAX_FDS = 16  # handed over for one kernel or command
MAX_VALUE_BYTES = 2 << 30  # one file in the store, and all the pickles of one snapshot
SNAPSHOT_TIMEOUT_S = 90

Format = Literal["text", "json", "pickle"]
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode  # msgspec would turn NaN and bytes into JSON


class Setup(msgspec.Struct, frozen=True):
    key: str
    seed: int
    scratch: str
    store: str
    packages: str = ""


class Launch(msgspec.Struct, frozen=True):
    """The first line on a connection to a warden: a bash command, or a kernel to start."""

    ticket: Ticket
    cwd: str
    environ: dict[str, str]
    work: str | Setup


class Order(msgspec.Struct, frozen=True):
    """Each later line. The warden answers each with "alone" or "crowded", and at the end writes the exit code."""

    kind: Literal["interrupt", "cancel", "census"]
    cell_age_s: float = 0


class Reply(msgspec.Struct, frozen=True):
    """The fields that the host reads in any reply."""

    status: Literal["ok", "error"]
    evalue: str = ""
    images: tuple[Image, ...] = ()
    busy: bool = False
    saving: bool = False
    failed: dict[str, str] = {}


def serialize(
    session: "Session", kind: str, content: dict[str, Any], to: list[bytes], parent: dict[str, Any] | None = None
) -> tuple[str, list[bytes]]:
    """A message's id and frames. Only a Jupyter client gets a date, which takes longer to read than all the rest."""
    header = {"msg_id": session.msg_id, "msg_type": kind, "version": "5.3"} if to == [HOST] else None
    message = session.msg(kind, content, parent, header)
    return message["msg_id"], session.serialize(message | {"content": encodable(_encode(content)).encode()}, to)


def new_session(key: str) -> "Session":
    # It would load msgpack if that is there. A kernel has no use for it, and `--with` may bring another version.
    hidden = sys.modules.setdefault("msgpack", None) is None  # type: ignore[arg-type]
    from jupyter_client.session import Session  # 40 ms, which the daemon's start should not pay

    if hidden:
        del sys.modules["msgpack"]

    # A history of digests grows, and is culled with `random`, which would disturb a kernel's seeded sequence.
    session = Session(key=key.encode(), digest_history_size=0)
    session.pack, session.unpack = msgspec.json.encode, msgspec.json.decode
    return session

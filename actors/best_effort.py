"""Asking for a checkpoint or an inspection, which a cell or a job can do without."""

import logging
from typing import Any

import trio

from reprise.actors.post import Post
from reprise.events.errors import RepriseError
from reprise.events.messages.base import Message

TIMEOUT_S = 600  # far longer than the largest checkpoint takes: this is for a disk that has stopped answering
logger = logging.getLogger(__name__)


async def ask_or_warn(post: Post, address: str, request: Message, *, purpose: str) -> Any:
    """Return the answer. If none comes, write the reason in the daemon's diagnostics and return None.

    `purpose` completes "cannot ...". The caller goes on, so that its cell or job still gets a result.
    """
    await trio.lowlevel.checkpoint_if_cancelled()  # mail would start an actor that has just been ended
    reason = f"no answer came in {TIMEOUT_S} s"
    try:
        with trio.move_on_after(TIMEOUT_S):
            return await post.ask(address, request)
    except RepriseError as error:
        reason = str(error)
    await trio.lowlevel.checkpoint_if_cancelled()  # the asker is ending too, so nothing has gone wrong
    logger.warning("cannot %s: %s", purpose, reason)
    return None

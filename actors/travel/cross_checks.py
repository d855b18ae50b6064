"""What replay checks without a decider: that a cell and an answer are the ones that the log's inputs hold.

No request's digest covers either, since a request holds the model's reply, not what was made of it.
"""

import msgspec

from reprise.events.kernel import CellStarted
from reprise.events.schemas import decode_reply
from reprise.events.session import TurnEnded
from reprise.projections.session import Session


def cell_asked_for(state: Session, started: CellStarted) -> CellStarted | None:
    """Return the cell that the user or the model had asked for, if any."""
    if not started.tool_use:
        if not state.kernel.queued:
            return None
        return CellStarted("", state.kernel.queued[0])
    if not state.conversation.owed:
        return None
    call = state.conversation.owed[0]
    return CellStarted(call["id"], call["input"].get("code"))


def answer_given(state: Session, ended: TurnEnded) -> TurnEnded | None:
    """Return a "done" ending with the text and the data of the model's last reply, or None if that is no answer."""
    reply = state.turn.reply
    if reply is None:
        return None
    data = None
    if state.config.schema is not None and not ended.interim:
        try:
            data = decode_reply(reply.text)
        except (msgspec.DecodeError, RecursionError):
            return None
    return msgspec.structs.replace(ended, text=reply.text, data=data)

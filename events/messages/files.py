"""Messages to a tree's files actor, and to its MCP actor."""

from reprise.events.host_calls import CallMcp
from reprise.events.messages.base import Message


class Working(Message, frozen=True):
    """A worker's code may be changing files from one time on, or can no longer be from another."""

    worker: str
    since: float | None = None
    until: float | None = None
    unattended: bool = False  # a server, or what a cell left running. It may run for days, while the user edits


class SaveFiles(Message, frozen=True):
    """Sent by way of the session, which fills it in. Answered with the checkpoint."""

    moment: int = 0
    session: str = ""
    workspace: str = ""
    if_working: bool = False
    within_s: float | None = None  # only if a checkpoint takes no longer than this
    poll: bool = False  # only if that adds little to the time spent on checkpoints
    also: tuple[str, ...] = ()  # path keys that this checkpoint takes even if they are ignored


class McpCall(Message, frozen=True):
    """To a tree's MCP actor. With no call, it cancels the one with this ticket."""

    session: str
    ticket: int
    workspace: str = ""
    call: CallMcp | None = None

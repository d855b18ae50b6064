"""What a client is told when its request raises."""

import logging

from reprise.events.errors import RepriseError, first_cause
from reprise.events.home import Home
from reprise.events.messages.base import Reply

logger = logging.getLogger(__name__)


def failure_reply(error: Exception, what: str, home: Home) -> Reply:
    """A refusal is passed on as it is. Anything else is a bug, whose traceback goes to the diagnostics."""
    cause = first_cause(error)
    if isinstance(cause, RepriseError):
        return Reply(error=str(cause), exit_code=cause.exit_code)
    logger.error("%s failed", what, exc_info=error)
    return Reply(error=f"the daemon failed ({cause!r}): see {home.diagnostics}")

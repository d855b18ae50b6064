"""What actors send each other. Messages are never stored; the events inside some of them are."""

from typing import Any

from reprise.events.base import Tagged
from reprise.events.errors import RepriseError, UsageError


class Message(Tagged, frozen=True, kw_only=True):
    reply_to: str = ""  # a mailbox that wants one Reply


class Reply(Message, frozen=True):
    value: Any = None
    error: str = ""
    exit_code: int = 1

    def result(self) -> Any:
        if self.error:
            raise (UsageError if self.exit_code == UsageError.exit_code else RepriseError)(self.error)
        return self.value

"""What a `serve_<call>` function is given, and how it says no."""

from typing import Any, NamedTuple

from reprise.events.kernel import HostAnswered


class Refusal(Exception):
    """A host call that is not granted. The cell gets the text as an exception, and replay compares the fault's name."""

    def __init__(self, fault: str, text: str) -> None:
        super().__init__(text)
        self.fault = fault


class Asked(NamedTuple):
    """A call that a cell is waiting on."""

    ticket: int
    event: int  # the id of its `HostCalled`

    def answer(self, value: Any = None) -> HostAnswered:
        """The decision that returns a value to the cell. The value is JSON data, and never wording."""
        return HostAnswered(self.ticket, value)

    def refuse(self, refusal: Refusal) -> HostAnswered:
        return HostAnswered(self.ticket, error=str(refusal), fault=refusal.fault)

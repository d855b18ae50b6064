"""What clients are told: typed data, which each front end puts into its own words."""

from collections.abc import Iterator

from reprise.events.session import BUSY
from reprise.events.values import Value


class SessionRow(Value, frozen=True):
    """One session, as `reprise ls` lists it."""

    id: str
    name: str
    parent: str | None
    tree: str
    project: str
    workspace: str
    first: int
    updated: float
    status: str
    tokens: int
    cost: float
    steps: int
    imported: int  # 1 for a session from a bundle, which can be read and forked but not run

    @property
    def busy(self) -> bool:
        return self.status in BUSY


def nested(rows: list[SessionRow]) -> Iterator[tuple[int, SessionRow]]:
    """Each row with its depth, in an order in which it follows its parent."""
    by_id = {row.id: row for row in rows}

    def path(row: SessionRow) -> list[int]:
        if row.parent in by_id:
            return [*path(by_id[row.parent]), row.first]
        return [row.first]

    for row in sorted(rows, key=path):
        yield len(path(row)) - 1, row


class Live(Value, frozen=True):
    """A reply or an output that is not in the log yet. `code` is the tool call's JSON so far."""

    event: int = 0  # the `model_requested` or `cell_started` that it belongs to
    text: str = ""
    thinking: str = ""
    code: str = ""
    output: str = ""  # its last few thousand characters

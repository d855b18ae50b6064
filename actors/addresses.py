"""The address of each actor's mailbox: its kind, and what it serves."""

JOURNAL = "journal"
REFINER = "refiner"
JANITOR = "janitor"


def session(id: str) -> str:
    return f"session/{id}"


def kernel(session_id: str) -> str:
    return f"kernel/{session_id}"


def tree(id: str) -> str:
    return f"tree/{id}"


def ledger(tree_id: str) -> str:
    return f"ledger/{tree_id}"


def files(tree_id: str) -> str:
    return f"files/{tree_id}"


def mcp(tree_id: str) -> str:
    return f"mcp/{tree_id}"


def split(address: str) -> tuple[str, str]:
    """The actor's kind, and the id of the session or tree that it serves. An actor of the home has no id."""
    kind, _, id = address.partition("/")
    return kind, id

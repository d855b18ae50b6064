"""Replaying a recorded run, from the home or from a file."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from reprise.actors.travel.replay import Replay as Replay
from reprise.actors.travel.replay import replay_tree
from reprise.events.home import Home
from reprise.events.storage.log import END, Log
from reprise.events.views import SessionRow
from reprise.tools.client import surroundings
from reprise.tools.client.connection import Client

if TYPE_CHECKING:  # it brings in trio and the kernels
    from reprise.tools.travel.execute.walk import Rerun


@dataclass(frozen=True)
class Recording:
    """A session's tree, with the home and the log that hold it."""

    home: Home
    log: Log
    row: SessionRow


@contextlib.contextmanager
def opened(client: Client, name: str, stores: bool = False) -> Iterator[Recording]:
    """Yield the session of that name, or else the root of the export in that file.

    With `stores`, a bundle's files and variables are unpacked too, as `execute` needs them.
    """
    names_file = Path(name).is_file() or "/" in name
    if client.log.sessions(name=name) or not names_file:
        yield Recording(client.home, client.log, client.log.find(name))
        return
    from reprise.actors.travel import bundle

    with bundle.opened(Path(name), stores) as (home, log, tree):
        yield Recording(home, log, log.find(tree))


def replay(recording: Recording, to: int | None = None) -> Replay:
    """Run the deciders again on the recorded inputs. A divergence after the event `to` is not reported."""
    return replay_tree(recording.log, recording.row.tree, to or END)


def replay_imported(client: Client, tree: str) -> Replay:
    """As `replay`, for a tree whose id may also be another's name."""
    return replay_tree(client.log, tree)


def other_rules_line(replayed: Replay) -> str:
    """Return what to say of the events that could not be decided again, or "" if there are none."""
    if not replayed.folded_only:
        return ""
    return (
        f"{replayed.folded_only:,} of {replayed.events:,} events were recorded under other rules, "
        "and were checked by their fold and their request digests"
    )


def verdict(replayed: Replay) -> str:
    """Return what to say of a replay that found no divergence."""
    decided = replayed.events - replayed.folded_only
    if not replayed.folded_only:
        return f"ok: {decided:,} events of {replayed.sessions:,} session(s) replayed exactly"
    if not decided:
        return f"ok: {other_rules_line(replayed)}"
    return f"ok: {other_rules_line(replayed)}. The other {decided:,} replayed exactly"


def execute(client: Client, recording: Recording, to: int | None, keep_going: bool) -> "Rerun":
    """Run the cells again on a scratch copy. Call it only once `replay` has passed."""
    from reprise.tools.travel.execute import execute_tree

    environ = surroundings.environment(client.home)
    tree = recording.row.tree
    return execute_tree(client.home, recording.home, recording.log, tree, to or END, keep_going, environ=environ)


def state_at(recording: Recording, event: int) -> dict[str, Any]:
    """Return a summary of the session's state after that event, as JSON data."""
    from reprise.tools.travel.compare import summary

    return summary(recording.log, event, recording.row)

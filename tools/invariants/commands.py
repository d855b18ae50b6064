from collections.abc import Iterator

from reprise.events.home import Blanked
from reprise.events.receipts import STREAM, CommandAccepted, PlacementPromised, StagingClosed, StagingOpened
from reprise.events.session import SessionCreated, SessionRenamed
from reprise.events.storage.log import Log


def commands_apply_once(log: Log) -> Iterator[str]:
    """A request is accepted once, a name goes to one root, and staged files are promised and closed once, in order."""
    yield from _repeated_requests(log)
    yield from _shared_names(log)
    yield from _misordered_stagings(log)


def _repeated_requests(log: Log) -> Iterator[str]:
    accepted: set[str] = set()
    for record in log.stream(STREAM, types=[CommandAccepted]):
        receipt = record.event
        if not isinstance(receipt, CommandAccepted):
            continue
        if receipt.request in accepted:
            yield f"event {record.id} accepts the request {receipt.request} again"
        accepted.add(receipt.request)


def _shared_names(log: Log) -> Iterator[str]:
    """Names from before the first command are let off: clients chose those, and two at once could choose the same."""
    first_command = next(log.stream(STREAM), None)
    if not first_command:
        return
    namings = []
    for root in log.sessions(roots=True):
        naming = log.last(root.id, SessionCreated, SessionRenamed)
        assert naming
        namings.append((naming.id, root.name))
    taken: set[str] = set()
    for named_at, name in sorted(namings):
        if name in taken and named_at > first_command.id:
            yield f"event {named_at} gives a second root the name {name!r}"
        taken.add(name)


def _misordered_stagings(log: Log) -> Iterator[str]:
    unclosed: set[int] = set()
    promised: set[int] = set()
    for record in log.stream(STREAM, types=[StagingOpened, PlacementPromised, StagingClosed]):
        event = record.event
        match event:
            case StagingOpened():
                unclosed.add(record.id)
            case PlacementPromised() | StagingClosed() if _is_blanked(log, event.staging):
                continue  # its tree is being removed, which takes several steps
            case PlacementPromised():
                if event.staging not in unclosed:
                    yield f"event {record.id} promises the files of staging {event.staging}, which is not open"
                elif event.staging in promised:
                    yield f"event {record.id} promises the files of staging {event.staging} again"
                promised.add(event.staging)
            case StagingClosed():
                if event.staging not in unclosed:
                    yield f"event {record.id} closes staging {event.staging}, which is not open"
                unclosed.discard(event.staging)


def _is_blanked(log: Log, id: int) -> bool:
    record = log.record(id)
    return record is not None and isinstance(record.event, Blanked)

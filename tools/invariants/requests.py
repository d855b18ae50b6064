import itertools
import pickle
from collections.abc import Iterator

from msgspec.json import decode

from reprise.actors.deciders.session import advance, recovery
from reprise.events.base import Decision, Event
from reprise.events.learning import BriefingReceived
from reprise.events.model import CallGranted, ModelFailed, ModelReplied, ModelRequested, Usage
from reprise.events.record import Record
from reprise.events.session import BranchStarted, ContextOpened, MessageReceived, StopRequested
from reprise.events.storage.log import Log
from reprise.projections.conversation import THINKING, Request, text_block
from reprise.projections.session import Session, apply, begin
from reprise.tools.invariants.walk import branches, native

PREFIXES = 8  # tried for each branch, evenly spread; each costs a copy of the state


def requests_only_grow(log: Log) -> Iterator[str]:
    """Each request is valid and extends the one before, except after a compaction. So is the one after a crash."""
    for records in (branch for row in native(log) for branch in branches(log, row.id)):
        state, prompt, previous = begin(records[0]), b"", list[bytes]()
        ends = [record.id for record, later in itertools.pairwise(records) if not isinstance(later.event, Decision)]
        branched = max((record.id for record in records if isinstance(record.event, BranchStarted)), default=0)
        ends = [id for id in ends if id >= branched]  # the earlier ones are tried on their own branch
        crashes = set(ends[:: -(len(ends) // PREFIXES + 1)])
        for record in records:
            apply(state, record)
            if isinstance(record.event, ContextOpened):
                previous = []
            elif isinstance(record.event, ModelRequested) and (request := state.request(record.event)).prompt:
                messages = _messages(request)
                if messages[: len(previous)] != previous or prompt not in (b"", request.prompt):
                    yield f"request {record.id} does not extend the one before it"
                yield from (f"request {record.id}: {fault}" for fault in _faults(messages, len(previous)))
                prompt, previous = request.prompt, messages if record.event.purpose == "turn" else previous
            if record.id in crashes:
                after = _next_request(pickle.loads(pickle.dumps(state)), record)
                faults = _faults(_messages(after), 0) if after else ["no request ever follows"]
                yield from (f"after a crash at event {record.id}: {fault}" for fault in faults)


def _messages(request: Request) -> list[bytes]:
    return request.messages[: request.count] + request.tail


def _faults(encoded: list[bytes], start: int) -> Iterator[str]:
    """What the Messages API would refuse. Up to `start` it has been checked, and ends with the user."""
    messages, owed = [decode(message) for message in encoded[start:]], list[str]()
    if not encoded or decode(encoded[0])["role"] != "user" or decode(encoded[-1])["role"] != "user":
        yield "it does not start and end with the user"
    for message in messages:
        blocks = message["content"]
        texts = (
            part["text"] for block in blocks for part in (block, *block.get("content", ())) if part["type"] == "text"
        )
        if not blocks or blocks[-1]["type"] in THINKING or not all(map(str.strip, texts)):
            yield "a message is empty or blank, or ends in thinking"
        results = [block.get("tool_use_id") for block in blocks]
        if results[: len(owed)] != owed or any(results[len(owed) :]):
            yield f"the tool calls {owed} are followed by the results {results}"
        owed = [block["id"] for block in blocks if block["type"] == "tool_use"]


def _next_request(state: Session, last: Record) -> Request | None:
    """Recover, stop, prompt again, and play the other actors until the model is asked to take a step."""
    ids = itertools.count(last.id + 1)
    inputs: list[Event] = [*recovery(state), StopRequested("a check"), MessageReceived("user", "go on")]
    for _ in range(1000):
        main = state.calls.open.get(id := state.calls.main or 0)
        if inputs:
            event = inputs.pop(0)
        elif dropped := next((id for id, call in state.calls.open.items() if call.dropped), None):
            event = ModelFailed(dropped, "cancelled", "")
        elif state.briefing.asking:
            event = BriefingReceived("", 0)
        elif main and main.request:
            event = ModelReplied(id, main.plan.purpose, [text_block("a summary")], "end_turn", Usage())
        elif main:
            event = CallGranted(id, 1000, Usage())
        elif not (inputs := [*recovery(state)[1:]]):
            return None
        else:
            continue
        for record in advance(state, Record(next(ids), state.id, last.time, None, event), ids.__next__):
            if isinstance(record.event, ModelRequested) and record.event.purpose == "turn":
                return state.request(record.event)
    return None

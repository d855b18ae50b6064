"""JSON that is nested too deeply is refused where it comes in, and never reaches the journal."""

import io
import json
from pathlib import Path

import pytest

from reprise.actors.models.exchange import arguments
from reprise.actors.schemas import validation
from reprise.actors.secrets import redact_event
from reprise.actors.travel import event_lines
from reprise.events.errors import UsageError
from reprise.events.kernel import CellFinished, McpAnswered
from reprise.events.nesting import MAX_DEPTH, MAX_EVENT_DEPTH, TOO_DEEP, too_deep
from reprise.events.session import TurnEnded
from reprise.events.storage import blobs
from reprise.testing import World, does, say


def nested(depth, value=0):
    for _ in range(depth):
        value = {"x": value}
    return value


def test_the_limit_is_exact():
    assert not too_deep(nested(MAX_DEPTH))
    assert too_deep(nested(MAX_DEPTH, []))


def test_schemas_answers_and_tool_inputs():
    assert TOO_DEEP in validation.schema_fault({"const": nested(MAX_DEPTH)})
    with pytest.raises(validation.Invalid, match=TOO_DEEP):
        validation.parse("[" * 600 + "]" * 600, {})
    for source in (json.dumps(nested(MAX_DEPTH + 1)), "[" * 100_000):
        assert arguments(source) == {"unreadable": source}


def test_the_deepest_event_can_be_stored_and_redacted_and_no_deeper_one_is_imported():
    event = McpAnswered(1, nested(MAX_EVENT_DEPTH, "a secret" * 1000))
    stored = {}
    assert b"a secret" in blobs.unpack(blobs.pack(event, stored), stored.__getitem__)
    assert redact_event(event, {"KEY": "a secret"}) != event
    data = {"ticket": 1, "value": nested(MAX_EVENT_DEPTH)}
    line = {"id": 1, "session": "a" * 12, "type": "mcp_answered", "time": 0, "cause": None, "data": data}
    with pytest.raises(UsageError, match="levels deep"):
        event_lines.parse(io.BytesIO(json.dumps(line).encode()), Path("file"))


def test_a_host_call_a_reply_and_a_command():
    deep_reply = say("x" * 4000)
    deep_reply.blocks.append({"type": "other", "content": nested(520)})
    replies = [does({"do": "llm", "prompt": "q" * 4000, "schema": {"const": nested(520)}}), deep_reply]
    with World() as world:
        world.outside.policy = lambda request: replies[request.step]
        root = world.start("go")
        assert TOO_DEEP in world.log.last(root, CellFinished).event.output
        assert TOO_DEEP in world.log.last(root, TurnEnded).event.text
        world.outside.policy = None
        world.start("go", schema={"const": nested(MAX_DEPTH - 1)})
        with pytest.raises(UsageError, match=TOO_DEEP):
            world.start("go", schema={"const": nested(MAX_DEPTH)})
        assert world.violations() == {}

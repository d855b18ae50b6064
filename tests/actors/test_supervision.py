"""The real actors in this process, so that a fault can be planted in one of them."""

import contextlib
import os
import tempfile
from pathlib import Path

import trio
import zmq

from reprise.actors import addresses
from reprise.actors import session as session_actor
from reprise.actors.prompt import SYSTEM, TOOL
from reprise.actors.system import open_system
from reprise.actors.trees import Trees
from reprise.events.config import Config
from reprise.events.home import Home
from reprise.events.messages.control import Tuning
from reprise.events.messages.session import Deliver
from reprise.events.model import ModelReplied
from reprise.events.session import MessageReceived, SessionCreated
from reprise.events.values import Rights


@contextlib.contextmanager
def closing(context):
    try:
        yield context
    finally:
        context.destroy(linger=0)


async def test_a_session_that_keeps_failing_is_set_aside_and_harms_no_other(tmp_path, monkeypatch):
    advance = session_actor.advance

    def faulty(state, record, next_id):
        if state.id == "bad" and isinstance(record.event, ModelReplied):
            raise ZeroDivisionError
        return advance(state, record, next_id)

    monkeypatch.setattr(session_actor, "advance", faulty)
    home, workspace = Home(tmp_path / "home"), tmp_path / "work"
    home.create()
    workspace.mkdir()
    script = "def reply(request): return say('fine') if request.step else cell('1')"
    config = Config("script:test", Rights(str(workspace)), str(workspace), script=script)
    environs = {id: dict(os.environ) for id in ("bad", "good")}
    with tempfile.TemporaryDirectory() as sockets, closing(zmq.Context()) as context:
        async with open_system(
            home, context, Path(sockets), Trees(environs, lambda tree, environ: None), Tuning()
        ) as runtime:
            for id in environs:
                created = SessionCreated(id, "project", id, config, SYSTEM, TOOL, "0")
                await runtime.post.ask(addresses.session(id), Deliver([created, MessageReceived("user", "go")]))
            while not all(map(runtime.log.quiet, environs)):
                await trio.sleep(0.02)
            assert {row.id: row.status for row in runtime.log.sessions()} == {"bad": "failed", "good": "done"}

"""The bounds of the MCP actor, with a client that never answers."""

import pytest
import trio

from reprise.actors import addresses, mcp
from reprise.events.host_calls import CallMcp
from reprise.events.messages.files import McpCall


class Silent:
    async def call_tool(self, *_, **__):
        await trio.sleep_forever()

    list_tools = call_tool


@pytest.fixture(autouse=True)
def silent_server(monkeypatch):
    async def client(*_):
        return Silent()

    monkeypatch.setattr(mcp.McpActor, "client", client)


async def start_call(actors, tool):
    """Return the mailbox of the session that makes the call."""
    await actors.create("root")
    session = actors.runtime.post.open(addresses.session("root"))
    actors.runtime.post.send(addresses.mcp("root"), McpCall("root", 7, call=CallMcp("server", tool)))
    return session


@pytest.mark.parametrize(
    ("tool", "limit_s", "error"),
    [
        ("slow", mcp.CALL_S, "the call had no answer in 6h, and its outcome is unknown"),
        ("", mcp.LIST_S, "the MCP server server did not list its tools in 2m"),
    ],
)
async def test_a_server_that_never_answers_is_given_up(actors, tool, limit_s, error):
    async with actors.running():
        session = await start_call(actors, tool)
        await actors.wait(limit_s - 1)
        assert session.empty
        await actors.wait(1)
        assert not session.empty
        (answer,) = (await session.receive()).events
        assert (answer.ticket, answer.error) == (7, error)


async def test_a_cancelled_call_is_answered_and_the_actor_leaves_after_its_sessions(actors):
    async with actors.running() as runtime:
        session = await start_call(actors, "slow")
        runtime.post.send(addresses.mcp("root"), McpCall("root", 7))
        (answer,) = (await session.receive()).events
        assert "cancelled" in answer.error
        await actors.wait(mcp.NAP_S)
        assert runtime.post.is_running(addresses.mcp("root"))
        runtime.post.close(session)
        await actors.wait(mcp.NAP_S)
        assert not runtime.post.is_running(addresses.mcp("root"))

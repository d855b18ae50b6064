"""Answers to the calls that a cell makes on its session."""

import re
from typing import Any

from msgspec.json import encode
from msgspec.structs import replace

from reprise.actors.deciders import autonomous, children
from reprise.actors.deciders.children import Refusal
from reprise.actors.deciders.halting import halt, stop_child
from reprise.actors.deciders.schemas import schema_fault
from reprise.events.base import Decision
from reprise.events.host_calls import (
    AwaitChild,
    CallMcp,
    Compact,
    CreateHeartbeat,
    ListChildren,
    Llm,
    Refine,
    Send,
    Spawn,
    StartJob,
    StopChild,
)
from reprise.events.kernel import HostAnswered, HostCallCancelled, HostCalled, McpAnswered, McpCallStarted
from reprise.events.mcp import ENVIRONMENT
from reprise.events.model import CallDropped, CallPlanned
from reprise.events.record import Record
from reprise.events.session import MessageReceived, MessageSent
from reprise.projections.session import Session

MAX_HOPS = 40


def on_host_called(state: Session, event: HostCalled, record: Record) -> list[Decision]:
    def done(value: Any = None) -> Decision:
        return HostAnswered(event.ticket, value)

    try:
        if state.turn.halted and isinstance(event.call, Spawn | Send | Llm | StartJob | CreateHeartbeat | CallMcp):
            raise Refusal("this session has been stopped")
        match call := event.call:
            case Spawn():
                spawned = children.spawn(state, call, record.id)
                return [spawned, done(spawned.name)]
            case AwaitChild():
                children.find(state, call.name)
                return []
            case StopChild():
                return [*stop_child(state, children.find(state, call.name), "its parent stopped it"), done()]
            case ListChildren():
                return [done(list(state.family.children))]
            case Send() if state.inbox.hops >= MAX_HOPS:
                reason = (
                    f"agents have answered each other's messages {MAX_HOPS} times in a row, with no word from the user"
                )
                return [HostAnswered(event.ticket, error=reason), *halt(state, "limit", reason)]
            case Send():
                later = "That session is not running. It will get this when the user resumes it."
                return [*_send(state, call), done(later if call.asleep else None)]
            case Llm():
                return [_llm(state, call, event.ticket)]
            case CallMcp() if call.server == ENVIRONMENT and ENVIRONMENT not in state.config.rights.mcp:
                raise Refusal("this session has no environment: only some tasks of `reprise eval` have one")
            case CallMcp():
                servers = state.config.rights.mcp
                if not (
                    server := next(
                        (s for s in servers if re.sub(r"\W", "_", s) == call.server or s == call.server), None
                    )
                ):
                    raise Refusal(
                        f"there is no MCP server {call.server!r}; this session has {', '.join(servers) or 'none'}"
                    )
                return [McpCallStarted(event.ticket, replace(call, server=server))]
            case Compact() | Refine():
                return [done()]
            case _:
                return autonomous.answer(state, call, event.ticket)
    except Refusal as refusal:
        return [HostAnswered(event.ticket, error=str(refusal))]


def on_mcp_answered(state: Session, event: McpAnswered, record: Record) -> list[Decision]:
    return [HostAnswered(event.ticket, event.value, event.error)]


def on_host_call_cancelled(state: Session, event: HostCallCancelled, record: Record) -> list[Decision]:
    calls = ((id, call) for id, call in state.calls.open.items() if call.plan.purpose == "llm")
    return [CallDropped(id) for id, call in calls if call.plan.asker == event.ticket and not call.dropped]


def _send(state: Session, call: Send) -> list[Decision]:
    name = state.family.names.get(call.to)
    message = MessageReceived(
        "parent" if name else "agent", call.text, state.setup.name, call.follow_up, state.inbox.hops + 1
    )
    return [*(children.start(state, state.family.children[name]) if name else []), MessageSent(call.to, message)]


def _llm(state: Session, call: Llm, ticket: int) -> CallPlanned:
    if fault := schema_fault(call.schema):
        raise Refusal(fault)
    question = call.prompt
    if call.schema is not None:
        question += f"\n\nReply with only JSON that fits this schema: {encode(call.schema).decode()}"
    return CallPlanned("llm", children.choose_model(state, call.model), question, True, call.schema, asker=ticket)

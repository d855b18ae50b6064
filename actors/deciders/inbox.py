"""When waiting messages reach the model, and how each is marked with its sender."""

import re

from reprise.actors.deciders.opening import opening
from reprise.events.base import Decision
from reprise.events.session import ChildAnswered, MessageReceived, TextAppended
from reprise.events.text import shorten
from reprise.projections.session import Session

_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:agent-message|notice)\b)", re.IGNORECASE)
MIN_SHOWN_CHARS = 300


def between_steps(state: Session) -> bool:
    """Whether the conversation can take more text now."""
    return not (state.conversation.owed or state.calls.main or state.compaction.running)


def notice(text: str) -> str:
    return f"<notice>{_OUR_TAGS.sub('&lt;', text)}</notice>"


def framed(attributes: str, text: str) -> str:
    """Only the user's words stand outside a frame, and no text can close the frame that it is in."""
    return f"<agent-message {attributes}>\n{_OUR_TAGS.sub('&lt;', text)}\n</agent-message>"


def render(id: int, item: MessageReceived | ChildAnswered, limit: int) -> str:
    text = shorten(item.text, limit, f"; history.get({id}).text has all of it")
    if isinstance(item, ChildAnswered):
        outcome = "its answer" if item.status == "done" else f"ended without an answer: {item.status}"
        return framed(f'from="{item.name}" relation="child" about="{outcome}"', text)
    if item.sender == "user":
        return text
    if item.sender in ("parent", "agent"):
        return framed(f'from="{item.name}"' + ' relation="parent"' * (item.sender == "parent"), text)
    return notice(text)


def deliver(state: Session) -> list[Decision]:
    if not (state.inbox.waiting or state.family.unheard) or not between_steps(state):
        return []
    if state.turn.open:
        return _append(state, follow_ups=False)
    if state.inbox.orders or (not state.turn.halted and _has_news(state, follow_ups=True)):
        return _append(state, follow_ups=True)
    return []


def deliver_steering(state: Session) -> list[Decision]:
    """What arrived while the model was writing its answer, if it calls for another."""
    return _append(state, follow_ups=False) if _has_news(state, follow_ups=False) else []


def _has_news(state: Session, follow_ups: bool) -> bool:
    waking = (m for m in state.inbox.waiting.values() if m.sender != "harness" and (follow_ups or not m.follow_up))
    return bool(state.family.unheard) or any(waking)


def _append(state: Session, follow_ups: bool) -> list[Decision]:
    items: dict[int, MessageReceived | ChildAnswered] = {**state.family.unheard}
    items |= {id: message for id, message in state.inbox.waiting.items() if follow_ups or not message.follow_up}
    if not items:
        return []
    # However many arrive together, they share the room of two cell outputs. Instructions are never shortened.
    limit = max(MIN_SHOWN_CHARS, state.config.output_chars * 2 // max(2, len(items)))
    ids = sorted(items)
    parts = [render(id, items[id], len(items[id].text) if id in state.inbox.orders else limit) for id in ids]
    return [TextAppended("\n\n".join([opening(state)] * state.conversation.empty + parts), tuple(ids))]

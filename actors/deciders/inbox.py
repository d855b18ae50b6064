"""When waiting messages reach the model, and how each is marked with its sender."""

import re

from reprise.events.base import Decision
from reprise.events.session import ChildAnswered, MessageReceived, TextAppended
from reprise.events.text import shorten
from reprise.projections.opening import opening
from reprise.projections.session import Session

_OUR_TAGS = re.compile(r"<(?=\s*/?\s*(?:agent-message|notice|environment)\b)", re.IGNORECASE)
MIN_SHOWN_CHARS, MAX_SHOWN = 300, 100


def between_steps(state: Session) -> bool:
    """Whether the conversation can take more text now."""
    asking = state.calls.main or state.compaction.running or state.briefing.asking
    return not (state.conversation.owed or state.kernel.cell or asking or state.gates.running)


def notice(text: str) -> str:
    return f"<notice>{_OUR_TAGS.sub('&lt;', text)}</notice>"


def framed(attributes: str, text: str) -> str:
    """Only the user's words stand outside a frame, and no text can close the frame that it is in."""
    return f"<agent-message {attributes}>\n{_OUR_TAGS.sub('&lt;', text)}\n</agent-message>"


def render(id: int, item: MessageReceived | ChildAnswered, limit: int) -> str:
    text = shorten(item.text, limit, f"; history.get({id}).text has all of it")
    if isinstance(item, ChildAnswered):
        outcome = "its answer" if item.status == "done" else f"{item.status} without an answer; send() starts it again"
        return framed(f'from="{item.name}" relation="child" about="{outcome}"', text)
    if item.sender == "user":
        return text
    if item.sender in ("parent", "agent"):
        return framed(f'from="{item.name}"' + ' relation="parent"' * (item.sender == "parent"), text)
    return notice(text)


def wakes(state: Session) -> bool:
    """Whether what is waiting starts a turn."""
    if not (state.inbox.waiting or state.family.unheard or state.jobs.unheard):
        return False
    return bool(state.inbox.orders) or (not state.turn.halted and _has_news(state, follow_ups=True))


def deliver(state: Session) -> list[Decision]:
    anything = state.inbox.waiting or state.family.unheard or state.jobs.unheard or state.briefing.news
    if not anything or not between_steps(state):
        return []
    return _append(state, follow_ups=not state.turn.open) if state.turn.open or wakes(state) else []


def context_head(state: Session) -> list[str]:
    environment = f"<environment>\n{_OUR_TAGS.sub('&lt;', opening(state.setup))}\n</environment>"
    return [environment, *([notice(state.briefing.whole)] if state.briefing.whole else [])]


def deliver_steering(state: Session) -> list[Decision]:
    """What arrived while the model was writing its answer, if it calls for another."""
    return _append(state, follow_ups=False) if _has_news(state, follow_ups=False) else []


def _has_news(state: Session, follow_ups: bool) -> bool:
    waking = (m for m in state.inbox.waiting.values() if m.sender != "harness" and (follow_ups or not m.follow_up))
    return bool(state.family.unheard) or any(waking) or any(job.wait for job in state.jobs.unheard.values())


def _append(state: Session, follow_ups: bool) -> list[Decision]:
    items: dict[int, MessageReceived | ChildAnswered] = {**state.family.unheard}
    items |= {id: message for id, message in state.inbox.waiting.items() if follow_ups or not message.follow_up}
    for job, started in state.jobs.unheard.items():
        id, result = state.jobs.ended[job]
        how = "ended" if result.code is None else f"exited with {result.code}"
        items[id] = MessageReceived("event", f"Job {job} (`{shorten(started.command, 200)}`) {how}.\n{result.output}")
    if not (items or state.briefing.news):
        return []
    # However many arrive together, they share the room of two cell outputs. Instructions are never shortened.
    limit = max(MIN_SHOWN_CHARS, state.config.output_chars * 2 // max(2, len(items)))
    ids = sorted(items)
    whole = {id for id in ids if getattr(items[id], "sender", "") in ("user", "parent")}
    unshown = [id for id in ids if id not in whole][MAX_SHOWN:]
    parts = [render(id, items[id], len(items[id].text) if id in whole else limit) for id in sorted({*ids} - {*unshown})]
    if unshown:
        parts.append(
            notice(f"{len(unshown):,} more came, from #{unshown[0]} to #{unshown[-1]}. They are in `history`.")
        )
    head = (
        context_head(state) if state.conversation.empty else [notice(state.briefing.news)] * bool(state.briefing.news)
    )
    return [TextAppended("\n\n".join(head + parts), tuple(ids))]

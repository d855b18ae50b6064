"""When a session asks for H, has its work refined, and has its changes reviewed."""

from reprise.actors.deciders import inbox
from reprise.events.base import Decision
from reprise.events.learning import (
    BriefingRequested,
    ErrandFinished,
    QuestionAnswered,
    QuestionAsked,
    RefinementStarted,
    ReviewStarted,
)
from reprise.events.model import CallDropped, CallPlanned
from reprise.events.record import Record
from reprise.projections.session import Session

REVIEW_STEPS = 50
QUERY_CHARS = 2000


def brief(state: Session) -> list[Decision]:
    """A context opens with all of H. After that, the model hears only what has changed."""
    briefing = state.briefing
    if briefing.asking or state.calls.main or state.conversation.owed:
        return []
    if state.compaction.running or (state.conversation.empty and inbox.wakes(state)):
        if briefing.whole is not None:
            return []
        said = [*list(state.inbox.instructions.values())[-2:], *state.inbox.waiting.values()]
        texts = [message.text for message in said] + [state.compaction.summary]
        return [BriefingRequested(" ".join(text[: QUERY_CHARS // len(texts)] for text in texts).strip())]
    if briefing.stale and (state.turn.open or inbox.wakes(state)):
        return [BriefingRequested(since=briefing.upto)]
    return []


def refine(state: Session) -> list[Decision]:
    learning, every = state.learning, state.config.refine.every
    due = 0 < every <= learning.unrefined_steps and not state.turn.halted and not state.config.frozen_harness
    if not (learning.wanted or due) or state.conversation.owed or _running(state, RefinementStarted):
        return []
    wanted = learning.wanted
    return [RefinementStarted(wanted.instructions, wanted.dry_run) if wanted else RefinementStarted()]


def review(state: Session) -> list[Decision]:
    """One change at a time, oldest first, since a later one may build on it."""
    learning, turn = state.learning, state.turn
    if not learning.proposed or _running(state, ReviewStarted):
        return []
    ended = not turn.open and not turn.stopped
    if not (ended or learning.due or learning.unreviewed_steps >= REVIEW_STEPS):
        return []
    untried = [change for change, tried in learning.proposed.items() if not tried]
    return [ReviewStarted(change) for change in untried[:1]]


def _running(state: Session, kind: type[Decision]) -> bool:
    return any(isinstance(errand, kind) for errand in state.learning.errands.values())


def on_question_asked(state: Session, event: QuestionAsked, record: Record) -> list[Decision]:
    if state.turn.halting or event.errand not in state.learning.errands:
        return [QuestionAnswered(event.errand, error="the session was stopped")]
    fresh = event.purpose == "review"
    if not fresh and state.conversation.empty:
        return [QuestionAnswered(event.errand, error="the session has done nothing yet")]
    model = (state.config.refine.reviewer if fresh else state.config.refine.model) or state.config.model
    return [CallPlanned(event.purpose, model, event.text, fresh, event.schema, asker=event.errand)]


def on_errand_finished(state: Session, event: ErrandFinished, record: Record) -> list[Decision]:
    asked = ((id, call) for id, call in state.calls.open.items() if call.plan.purpose in ("refine", "review"))
    return [CallDropped(id) for id, call in asked if call.plan.asker == event.errand and not call.dropped]

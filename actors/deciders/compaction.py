"""Opening a new, smaller context before the window fills."""

from msgspec.json import decode

from reprise.actors.deciders import inbox
from reprise.actors.deciders.halting import halt
from reprise.events.base import Decision
from reprise.events.model import Block, CallPlanned, ModelReplied
from reprise.events.session import Cause, CompactionFailed, CompactionStarted, ContextOpened, Ending, Limit
from reprise.events.text import shorten
from reprise.projections.compaction import is_summary
from reprise.projections.session import Session

UNKNOWN_WINDOW = 200_000
MAX_ATTEMPTS = 4
# The service takes 32 MB and, on some models, 100 images in one request.
MAX_BYTES, MAX_IMAGES = 20_000_000, 80

QUESTION = """\
The conversation is about to be replaced by your summary of it. Call no tool. In at most {words} words, write what \
you need to carry on: the task, what is done, what you found, decisions and their reasons, what failed, what the \
important variables and files hold, and the next steps. Keep exact names, paths, numbers and the #ids of key \
results. The kernel, `history` and the user's own messages are kept."""


def window(state: Session) -> int:
    return min(filter(None, (state.config.context_window, state.conversation.window)), default=UNKNOWN_WINDOW)


def start(state: Session) -> list[Decision]:
    conversation, wanted = state.conversation, state.compaction.wanted
    if not inbox.between_steps(state) or not (state.turn.open or state.inbox.orders or wanted is not None):
        return []
    filled = conversation.tokens(bytes_per_token=3) / window(state)
    full = filled > 0.8 or conversation.size_bytes > MAX_BYTES or conversation.images > MAX_IMAGES
    if wanted is None and not (full and len(conversation.messages) > 1 and not state.compaction.attempts):
        return []
    if conversation.empty:
        return [CompactionFailed("there is nothing to compact yet")]
    return _begin(state, wanted or "", piece_chars=window(state) * 3 // 2 if filled > 0.95 else 0)


def after_overflow(state: Session, plan: CallPlanned, reason: str) -> list[Decision]:
    if state.compaction.attempts >= MAX_ATTEMPTS:
        return fail(state, "failed", f"{reason}, even after {MAX_ATTEMPTS} attempts to compact")
    running = state.compaction.running
    # The window that was assumed may be wrong, so each attempt also reads less than the one before.
    piece_chars = min(window(state) * 3 // 2, state.conversation.size_bytes * 3 // 4) >> state.compaction.attempts
    return _begin(state, running.instructions if running else "", max(piece_chars, 1000))


def after_reply(state: Session, reply: ModelReplied) -> list[Decision]:
    running = state.compaction.running
    assert running
    if not is_summary(reply):
        if state.compaction.attempts >= MAX_ATTEMPTS:
            return fail(state, "failed", "the model gave no summary to compact with")
        return _begin(state, running.instructions, window(state) * 3 // 2)
    return _ask(state, running, state.compaction.pieces) if running.piece_chars else []


def fail(state: Session, status: Ending, reason: str, *, limit: Limit = "", cause: Cause = "") -> list[Decision]:
    decisions: list[Decision] = [CompactionFailed(reason)]
    if state.turn.open or state.inbox.orders:
        decisions += halt(state, status, reason, limit=limit, cause=cause)
    return decisions


def _begin(state: Session, instructions: str, piece_chars: int) -> list[Decision]:
    started = CompactionStarted(instructions, piece_chars)
    return [started, *_ask(state, started, 0)]


def _ask(state: Session, running: CompactionStarted, piece: int) -> list[Decision]:
    question = f"{QUESTION.format(words=min(2000, window(state) // 20))} {running.instructions}".strip()
    if not (size := running.piece_chars):
        return [CallPlanned("compact", state.config.model, inbox.notice(question))]
    messages = map(decode, state.conversation.whole())
    transcript = "\n".join(f"[{message['role']}]\n{_plain(message['content'])}" for message in messages)
    if not (part := transcript[piece * size : (piece + 1) * size]):
        return []
    so_far = f"<summary-so-far>\n{_summary(state)}\n</summary-so-far>\n" if piece else ""
    lead = (
        f"This is part {piece + 1} of {-(-len(transcript) // size)} of your conversation. Summarise all of it so far."
    )
    question = f"{so_far}<conversation>\n{part}\n</conversation>\n{lead} {question}"
    return [CallPlanned("compact", state.config.model, question, fresh=True)]


def _plain(blocks: list[Block]) -> str:
    parts = (b.get("text") or str(b.get("input", {}).get("code", "")) or _plain(b.get("content", [])) for b in blocks)
    return "\n".join(filter(None, parts))


def _room(state: Session) -> int:
    """The characters that each part of a new context may take. It halves whenever a compaction was not enough."""
    return min(window(state) * 2 // 5, 60_000) >> max(0, state.compaction.attempts - 1)


def _summary(state: Session) -> str:
    return shorten(state.compaction.summary, _room(state))


def open_context(state: Session) -> list[Decision]:
    if not state.compaction.running or state.calls.main or state.kernel.results or state.briefing.whole is None:
        return []
    room = _room(state)
    children = [f"{name} ({'working' if name in state.family.working else 'idle'})" for name in state.family.children]
    facts = [
        "The conversation was compacted. `history` still has all of it, and the kernel was not touched.",
        "Variables: " + shorten(", ".join(state.kernel.names()) or "none", room // 4),
        *(["Children: " + shorten(", ".join(children), room // 4)] if children else []),
        *(
            [f"Your goal, until goal.complete() or goal.blocked(): {shorten(state.goal.text, room // 2)}"]
            if state.goal.text
            else []
        ),
        *(f"Job {id} is running: {shorten(job.command, 200)}" for id, job in state.jobs.running.items()),
        f"Your summary:\n{_summary(state)}",
    ]
    parts = [*inbox.context_head(state), *_instructions(state, room), inbox.notice("\n".join(facts))]
    return [ContextOpened("\n\n".join(parts), _recent(state, room))]


def _instructions(state: Session, room: int) -> list[str]:
    """The user's own words. If they do not all fit, the longest are shortened, and then the middle ones go."""
    said = list(state.inbox.instructions.items())
    most = max(2, room // inbox.MIN_SHOWN_CHARS)
    left_out = len(said) - most
    said = said if left_out <= 0 else [said[0], *said[1 - most :]]
    limit = room
    for count, size in enumerate(sorted(len(message.text) for _, message in said)):
        if size > (limit := room // (len(said) - count)):
            break
        room -= size
    parts = [inbox.render(id, message, limit) for id, message in said]
    if left_out > 0:
        parts.insert(1, inbox.notice(f"{left_out} more messages came here. They are in `history`."))
    return parts


def _recent(state: Session, room: int) -> int:
    """How many messages to keep: whole exchanges, which start with a reply."""
    kept = 0
    for count, message in enumerate(reversed(state.conversation.whole()[2:]), 1):
        if (room := room - len(message)) < 0 or count > 12:
            break
        if message.startswith(b'{"role":"assistant"'):
            kept = count
    return kept

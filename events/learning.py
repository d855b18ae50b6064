"""What passes between a session and the refiner."""

from typing import Any, Literal

from reprise.events.base import Decision, Input, Wording
from reprise.events.config import Schema
from reprise.events.harness import ChangeStatus


class HarnessMoved(Input, frozen=True):
    """H may differ from what the model was last told."""


class BriefingRequested(Decision, frozen=True):
    query: str = ""  # for a whole briefing: what memories are ranked by
    since: int | None = None  # for news only: the last change that the model knows of


class BriefingReceived(Input, frozen=True):
    text: str
    upto: int
    skipped: tuple[str, ...] = ()  # instruction files, with the reasons


class RefinementRequested(Input, frozen=True):
    instructions: str = ""
    dry_run: bool = False


class RefinementStarted(Decision, frozen=True):
    instructions: str = ""
    dry_run: bool = False


class ReviewStarted(Decision, frozen=True):
    change: int


class QuestionAsked(Input, frozen=True):
    """The refiner's model calls go through the session, so they share its budget, retries and cache."""

    errand: int  # the event that started the refinement or the review
    purpose: Literal["refine", "review"]
    text: str
    schema: Schema


class QuestionAnswered(Decision, frozen=True):
    errand: int
    value: Any = None
    error: Wording = ""


class ErrandFinished(Input, frozen=True):
    errand: int
    report: str = ""
    failed: bool = False


class ChangeReported(Input, frozen=True):
    """News of one of this session's own changes."""

    change: int
    status: ChangeStatus
    source: str
    reason: str
    report: str  # for the user: the id, the diff and the command that undoes it

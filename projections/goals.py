"""What stands between an answer and the end of the work: the goal and the gates. And whether it is getting anywhere."""

import hashlib

import msgspec

from reprise.events.autonomy import (
    GoalPaused,
    GoalSet,
    JobFinished,
    JobStarted,
)
from reprise.events.host_calls import EndGoal
from reprise.events.kernel import CellFinished, CellSkipped, CellStarted, HostCalled
from reprise.events.model import ModelReplied
from reprise.events.record import Record
from reprise.events.session import (
    BranchStarted,
    TextAppended,
    TurnEnded,
)

RECENT_RESULTS = 4  # so that a loop over a few cells is seen too


class Goal(msgspec.Struct):
    text: str = ""
    paused: bool = False
    claim: EndGoal | None = None  # what the agent has said of it in this turn

    @property
    def open(self) -> bool:
        return bool(self.text) and not self.paused

    def on_goal_set(self, event: GoalSet, record: Record) -> None:
        self.text, self.paused, self.claim = event.text, False, None

    def on_goal_paused(self, event: GoalPaused, record: Record) -> None:
        self.paused = event.paused

    def on_host_called(self, event: HostCalled, record: Record) -> None:
        if isinstance(event.call, EndGoal) and self.text:
            self.claim = event.call

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        if event.nudge == "gate":
            self.claim = None

    def on_turn_ended(self, event: TurnEnded, record: Record) -> None:
        if self.claim and not event.interim:
            self.text, self.claim = "" if event.status == "done" else self.text, None


class Gates(msgspec.Struct):
    running: tuple[int, str] | None = None  # the job, and its command
    verdicts: dict[str, JobFinished] = {}  # by command: the last time that it really ran
    outdated: set[str] = set()  # a job has started since their verdicts, and may be the server that they need
    checked: list[str] = []  # for the present answer
    unchanged: int = 0  # answers in a row on a workspace that had already failed

    def on_job_started(self, event: JobStarted, record: Record) -> None:
        if event.gate:
            self.running = record.id, event.command
        else:
            self.outdated = set(self.verdicts)

    def on_job_finished(self, event: JobFinished, record: Record) -> None:
        if not self.running or self.running[0] != event.job:
            return
        command, self.running = self.running[1], None
        if event.code is not None:
            self.verdicts[command] = event
            self.outdated.discard(command)
            self.unchanged *= event.code == 0
        if event.code is not None or event.unchanged:
            self.checked.append(command)
            self.unchanged += event.unchanged and self.verdicts[command].code != 0

    def on_model_replied(self, event: ModelReplied, record: Record) -> None:
        if event.purpose == "turn":
            self.checked = []

    def on_turn_ended(self, event: TurnEnded | BranchStarted, record: Record) -> None:
        """Before the user goes on, they may have mended something that no checkpoint shows."""
        self.verdicts = {command: verdict for command, verdict in self.verdicts.items() if verdict.code == 0}
        self.running, self.unchanged = None, 0

    on_branch_started = on_turn_ended


class Progress(msgspec.Struct):
    code: str = ""
    recent: list[bytes] = []
    repeats: int = 0  # results in a row that were no news
    warned: bool = False

    def on_cell_started(self, event: CellStarted, record: Record) -> None:
        self.code = event.code

    def on_cell_finished(self, event: CellFinished | CellSkipped, record: Record) -> None:
        parts = (
            (self.code, event.output, event.whole, event.images) if isinstance(event, CellFinished) else event.reason
        )
        mark = hashlib.blake2b(msgspec.json.encode(parts), digest_size=8).digest()
        self.repeats, self.warned = (self.repeats + 1, self.warned) if mark in self.recent else (0, False)
        self.recent = [*self.recent[1 - RECENT_RESULTS :], mark]

    on_cell_skipped = on_cell_finished

    def on_text_appended(self, event: TextAppended, record: Record) -> None:
        self.warned |= event.nudge == "repeat"

    def on_turn_ended(self, event: TurnEnded | BranchStarted, record: Record) -> None:
        self.recent, self.repeats, self.warned = [], 0, False

    on_branch_started = on_turn_ended

"""Events as lines for a person. Whatever a model, a cell or a user wrote is cleaned before a terminal sees it."""

from collections.abc import Iterable

from reprise.events import autonomy, kernel, learning, model, session
from reprise.events.mcp import ENVIRONMENT
from reprise.events.record import Record
from reprise.events.storage.log import Log
from reprise.events.text import clean
from reprise.events.text.units import format_duration
from reprise.events.views import SessionRow

WIDTH = 160


def excerpt(text: str, most: int | None, prefix: str = "") -> str:
    lines = clean(text).strip("\n").rstrip().split("\n")
    if most and len(lines) > most + 1:
        lines[most // 2 : -(most // 2)] = [f"... {len(lines) - most // 2 * 2:,} more lines"]
    return "\n".join(prefix + (line if not most or len(line) <= WIDTH else line[: WIDTH - 3] + "...") for line in lines)


def remarks(cell: kernel.CellFinished) -> list[str]:
    """What there is to say of a cell besides its output."""
    return [f"[{text}]" for text in (f"{len(cell.images)} image(s)" * bool(cell.images), cell.note) if text]


def describe(record: Record, most: int | None = 8) -> str:
    """What a person wants to know of an event, in at most about `most` lines a part, or "" for bookkeeping."""
    match event := record.event:
        case session.SessionCreated(parent=None):
            scripted = " (scripted, not a real model)" * bool(event.config.script)
            off = "; the sandbox is OFF" * (event.config.rights.sandbox == "off")
            context = f"\n{excerpt(event.context.preview, 2 if most else None)}" if event.context else ""
            return clean(f"session {event.name} on {event.config.model}{scripted}{off}{context}")
        case session.MessageReceived() if event.sender != "parent" or not most:
            return excerpt(f"{event.name or event.sender}: {event.text}", most)
        case model.ModelReplied(purpose="turn") if event.stop == "tool_use" and event.text:
            return excerpt(event.text, most)
        case kernel.CellStarted():
            return excerpt(event.code, most, ">>> ")
        case kernel.CellFinished():
            output = [excerpt(event.output, most, "    ")] * bool(event.output.strip())
            return "\n".join(output + [clean(f"    {remark}") for remark in remarks(event)])
        case kernel.CellSkipped():
            return clean(f"    [{event.reason}]")
        case model.ModelFailed() if event.kind not in ("cancelled", "fatal"):
            return clean(event.message)
        case model.RetryScheduled() if event.at == record.time:
            return "sending it again"
        case model.RetryScheduled():
            wait_s = event.at - record.time
            return f"{'parked: ' * (wait_s > 60)}retry {event.attempt} in {format_duration(wait_s)}"
        case session.ChildSpawned():
            return excerpt(f"started {event.name}: {event.task}", most and 2)
        case session.ChildAnswered():
            verb = "answered" if event.status == "done" else event.status
            return excerpt(f"{event.name} {verb}: {event.text}", most and 2)
        case learning.ChangeReported() | learning.ErrandFinished() if event.report:
            return excerpt(event.report, most and 24)
        case kernel.FilesSaved() if event.error or event.skipped:
            skipped = "".join(f"\n  {path}: {why}" for path, why in (event.skipped or {}).items())
            return excerpt(f"not in the checkpoint, so a rewind will not restore it: {event.error}{skipped}", most)
        case session.BranchStarted():
            return excerpt(event.notice, most)
        case autonomy.JobStarted():
            return excerpt(f"{'gate' if event.gate else f'job {record.id}'}: {event.command}", most and 2)
        case autonomy.JobFinished():
            how = "ended" if event.code is None else f"exit {event.code}"
            how = "not run again: no file has changed" if event.unchanged else how
            return excerpt(f"{how} (job {event.job})\n{event.output}", most, "    ")
        case autonomy.TimerFired():
            return excerpt(event.text, most)
        case session.TextAppended(nudge="goal" | "repeat" | "cut" | "empty" | "schema"):
            return excerpt(event.text.removeprefix("<notice>").removesuffix("</notice>"), most)
        case learning.BriefingReceived() if event.skipped:
            return clean("\n".join(event.skipped))
        case kernel.McpCallStarted() if event.call.tool:
            owner = "env" if event.call.server == ENVIRONMENT else f"mcp.{event.call.server}"
            return clean(f"    [{owner}.{event.call.tool}]")
        case session.CompactionStarted():
            return "compacting the conversation"
        case session.CompactionFailed():
            return clean(f"could not compact: {event.reason}")
        case session.ContextOpened():
            return "compacted" if most else excerpt(f"compacted:\n{event.text}", most)
        case session.ConfigChanged() if not most:
            return "the settings changed"
        case session.SessionResumed():
            return "carrying on after a restart"
        case session.SessionSuspended():
            return "suspended, because the daemon stopped"
        case session.SessionSetAside():
            return clean(event.reason)
        case session.TurnEnded() if not most:
            return excerpt(f"{event.status}: {event.text}", most)
    return ""


class Narrator:
    """Marks the lines of sub-agents with their names."""

    def __init__(self, log: Log, main: str) -> None:
        self.log, self.labels = log, {main: ""}

    def line(self, record: Record, most: int | None = 8) -> str:
        if not (text := describe(record, most)):
            return ""
        if record.session not in self.labels:
            row = self.log.session(record.session)
            self.labels[record.session] = f"[{row.name if row else record.session}] "
        return "\n".join(self.labels[record.session] + line for line in text.split("\n"))


def spend(rows: Iterable[SessionRow]) -> str:
    rows = list(rows)
    steps, tokens, cost = (sum(getattr(row, name) for row in rows) for name in ("steps", "tokens", "cost"))
    agents = f"{len(rows)} agents, " * (len(rows) > 1)
    dollars = f", ${cost:.{2 if cost >= 0.1 else 4}f}" * bool(cost)
    return f"{agents}{steps:,} step{'s' * (steps != 1)}, {tokens:,} tokens{dollars}"

"""Which instruction files a tree may load. One that an agent wrote passes the review first, like a change to H."""

from pathlib import Path

from reprise.actors.refiner import instructions
from reprise.actors.refiner.store import HarnessStore
from reprise.actors.secrets import redact
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.errors import UsageError
from reprise.events.harness import Edit, HarnessJudged, HarnessProposed, InstructionsRead
from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.messages.refiner import Caller
from reprise.events.storage import queries
from reprise.events.text import encodable, read_text, shorten
from reprise.events.views import SessionRow

SHOWN_CHARS = 40_000  # of one file
REWRITTEN = "the file was written again"
CLOCK_SLACK_S = 0.011  # files are stamped by a clock that may lag by a tick


class InstructionFiles:
    def __init__(self, store: HarnessStore) -> None:
        self.store, self.runtime = store, store.runtime

    async def briefing(self, caller: Caller) -> tuple[str, list[str]]:
        """What the model is shown, and what was left out, with the reasons."""
        config, skipped, parts, skills = caller.config, list[str](), dict[str, str](), dict[str, str]()
        paths = instructions.project_files(Path(config.rights.workspace), Path(config.cwd))
        if not config.frozen_harness:
            paths += instructions.skill_files(
                instructions.user_skill_folders(self.runtime.trees.environ(caller.tree), config.rights.hidden)
            )
        for path in paths:
            try:
                text = await self.vetted(caller, path, skipped)
                if instructions.is_skill(path):
                    skills.setdefault(*instructions.skill_line(path, text))
                elif text.strip():  # CLAUDE.md is often a link to AGENTS.md, or a copy
                    parts.setdefault(text, f"Instructions from {path}:\n{shorten(text.strip(), SHOWN_CHARS)}")
            except (UsageError, OSError) as error:
                skipped.append(f"skipped {path}: {error}")
        heading = ["Agent Skills. When one fits the task, read its file first:"] * bool(skills)
        return encodable("\n".join([*parts.values(), *heading, *skills.values()])), list(map(encodable, skipped))

    async def vetted(self, caller: Caller, path: Path, skipped: list[str]) -> str:
        if path.stat().st_size > instructions.MAX_FILE_BYTES:
            raise UsageError(f"it has over {instructions.MAX_FILE_BYTES:,} bytes")
        harness, name = self.store.harness, encodable(str(path))
        text = redact(read_text(path), self.runtime.secrets(caller.tree, caller.config))
        draft = harness.drafts.get(text)
        if text not in harness.cleared and (not draft or draft.reason == REWRITTEN):
            if author := self.author(caller, instructions.changed_at(path)):
                for earlier in [
                    c for c in harness.drafts.values() if c.status == "proposed" and c.edits[0][1].name == name
                ]:
                    await self.store.amend(HarnessJudged(earlier.id, "withdrawn", REWRITTEN, "reviewer"))
                edit = Edit("prompt", name, text)
                await self.store.propose_file(
                    HarnessProposed(caller.project, author.tree, author.id, "file", f"write {name}", (edit,)),
                    caller.config.refine,
                )
            else:
                await self.store.note(InstructionsRead(name, text))
        if text in harness.cleared or (
            (change := harness.drafts[text]).tree == caller.tree and change.status == "proposed"
        ):
            return text
        why = f"an agent wrote it, and change {change.id} is {change.status}"
        why += f": `reprise harness approve {change.id}` lets it through" if change.status == "proposed" else ""
        if name not in harness.last_cleared:
            raise UsageError(why)
        skipped.append(f"using an earlier version of {path}: {why}")
        return harness.last_cleared[name]

    def author(self, caller: Caller, at: float) -> SessionRow | None:
        """The session whose code could have been writing to this workspace at that time."""
        log, workspace = self.runtime.log, caller.config.rights.workspace
        for row in queries.lately_active(log, workspace, at - 1):
            began: dict[int, float] = {}
            for record in log.stream(row.id, types=[CellStarted, CellFinished, JobStarted, JobFinished]):
                match event := record.event:
                    case CellStarted() | JobStarted(wait=True) if record.time <= at + CLOCK_SLACK_S:
                        began[record.id] = record.time
                    case CellFinished() | JobFinished() if record.time < at:
                        began.pop(event.cell if isinstance(event, CellFinished) else event.job, None)
            if began:
                return row
        rows = (log.session(id) for id, since in self.runtime.unattended.values() if since <= at)
        return next((row for row in rows if row and row.workspace == workspace), None)

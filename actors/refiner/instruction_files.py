"""Which instruction files a tree may load. One that an agent wrote passes the review first, like a change to H."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from reprise.actors import instructions
from reprise.actors.deciders.refiner.harness_checks import Refused
from reprise.actors.refiner import rules, threads
from reprise.actors.refiner.store import HarnessStore
from reprise.actors.secrets import redact
from reprise.events.autonomy import JobFinished, JobStarted
from reprise.events.config import Config
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Edit, HarnessJudged, HarnessProposed, InstructionsRead
from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.messages.refiner import Caller
from reprise.events.storage import queries
from reprise.events.storage.log import Log
from reprise.events.text import encodable, read_text, shorten
from reprise.events.views import SessionRow
from reprise.projections.harness import Change, Harness

SHOWN_CHARS = 40_000  # of one file
CLOCK_SLACK_S = 0.011  # files are stamped by a clock that may lag by a tick


class InstructionFile(NamedTuple):
    path: Path
    text: str = ""
    changed_at: float = 0.0
    problem: str = ""  # what the user is told
    usable: bool = True

    @property
    def name(self) -> str:
        return encodable(str(self.path))

    def skipped(self, why: object) -> "InstructionFile":
        return InstructionFile(self.path, problem=f"skipped {self.path}: {why}", usable=False)


class InstructionFiles:
    def __init__(self, store: HarnessStore) -> None:
        self.store = store
        self.runtime = store.runtime

    async def briefing(self, caller: Caller) -> tuple[str, list[str]]:
        """Return what the model is shown, and what was left out, with the reasons."""
        files = await self.inspect(caller)
        if not files:
            return "", []
        return await threads.in_thread(self.runtime, compose, files)

    async def inspect(self, caller: Caller) -> list[InstructionFile]:
        """Log each text that is new, and return the files as the caller's tree may load them."""
        environ = self.runtime.trees.environ(caller.tree)
        secrets = self.runtime.secrets(caller.tree, caller.config)
        files = await threads.in_thread(self.runtime, read_files, caller.config, environ, secrets)
        loaded = []
        for file in files:
            if file.usable:
                await self._register(caller, file)
                file = _as_allowed(await self.store.current(), caller.tree, file)
            loaded.append(file)
        return loaded

    async def _register(self, caller: Caller, file: InstructionFile) -> None:
        """Log a new text: as cleared, or if an agent may have written it, as a proposed change."""
        if not _is_new(await self.store.current(), file.text):
            return
        author = await self.author(caller, file.changed_at)
        proposal = None
        if author:
            proposal = await self._proposal(caller, author, file)
        harness = await self.store.current()
        if not _is_new(harness, file.text):  # another session came to it meanwhile
            return
        with self.store.transaction(harness) as transaction:
            if proposal is None:
                transaction.note(InstructionsRead(file.name, file.text))
            else:
                for earlier in _proposed_drafts(harness, file.name):
                    transaction.amend(_withdrawal(earlier))
                transaction.amend(proposal)
        await self.runtime.commit([])

    async def _proposal(self, caller: Caller, author: SessionRow, file: InstructionFile) -> HarnessProposed:
        edits = (Edit("prompt", file.name, file.text),)
        event = HarnessProposed(caller.project, author.tree, author.id, "file", f"write {file.name}", edits)
        try:
            await rules.check_edits(self.runtime, caller.project, caller.config, edits)
        except Refused as refusal:
            return replace(event, refused=str(refusal))
        except RepriseError:
            # A text is refused for good, which a typo in the settings should not cause. Its review applies the
            # rules again, and says why it cannot.
            return event
        return event

    async def author(self, caller: Caller, at: float) -> SessionRow | None:
        """Return the session whose code could have been writing to this workspace at that time."""
        unattended = [session for session, since in self.runtime.unattended.values() if since <= at]
        workspace = caller.config.rights.workspace
        return await threads.query(self.runtime, find_author, workspace, at, unattended)


def _is_new(harness: Harness, text: str) -> bool:
    """A draft that was withdrawn because its file was written again is new if it comes back."""
    if text in harness.cleared:
        return False
    draft = harness.drafts.get(text)
    return draft is None or draft.cause == "rewritten"


def _proposed_drafts(harness: Harness, name: str) -> list[Change]:
    found = []
    for draft in harness.drafts.values():
        _, edit = draft.edits[0]
        if draft.status == "proposed" and edit.name == name:
            found.append(draft)
    return found


def _withdrawal(draft: Change) -> HarnessJudged:
    return HarnessJudged(draft.id, "withdrawn", "the file was written again", "reviewer", cause="rewritten")


def _as_allowed(harness: Harness, tree: str, file: InstructionFile) -> InstructionFile:
    """Return the file if this tree may load it, or else its last cleared version, or else why it is skipped."""
    if file.text in harness.cleared:
        return file
    draft = harness.drafts.get(file.text)
    if draft is None:  # it was blanked just now, with the session that wrote it
        return file.skipped("an agent wrote it")
    if draft.tree == tree and draft.status == "proposed":
        return file
    why = f"an agent wrote it, and change {draft.id} is {draft.status}"
    if draft.status == "proposed":
        why += f": `reprise harness approve {draft.id}` lets it through"
    if file.name not in harness.last_cleared:
        return file.skipped(why)
    problem = f"using an earlier version of {file.path}: {why}"
    return InstructionFile(file.path, harness.last_cleared[file.name], problem=problem)


# The functions below run in a thread.


def read_files(config: Config, environ: Mapping[str, str], secrets: dict[str, str]) -> list[InstructionFile]:
    paths = instructions.project_files(Path(config.rights.workspace), Path(config.cwd))
    if not config.frozen_harness:
        folders = instructions.user_skill_folders(environ, config.rights.hidden)
        paths += instructions.skill_files(folders)
    return [_read_file(path, secrets) for path in paths]


def _read_file(path: Path, secrets: dict[str, str]) -> InstructionFile:
    try:
        if path.stat().st_size > instructions.MAX_FILE_BYTES:
            raise UsageError(f"it has over {instructions.MAX_FILE_BYTES:,} bytes")
        text = redact(read_text(path), secrets)
        return InstructionFile(path, text, instructions.changed_at(path))
    except (UsageError, OSError) as error:
        return InstructionFile(path).skipped(error)


def compose(files: list[InstructionFile]) -> tuple[str, list[str]]:
    """Return the text for the model, and the problems for the user."""
    by_text: dict[str, str] = {}  # CLAUDE.md is often a link to AGENTS.md, or a copy
    skills: dict[str, str] = {}
    problems = []
    for file in files:
        if file.problem:
            problems.append(file.problem)
        if not file.usable:
            continue
        if instructions.is_skill(file.path):
            try:
                name, line = instructions.skill_line(file.path, file.text)
                skills.setdefault(name, line)
            except (UsageError, OSError) as error:
                problems.append(file.skipped(error).problem)
        elif file.text.strip():
            shown = shorten(file.text.strip(), SHOWN_CHARS)
            by_text.setdefault(file.text, f"Instructions from {file.path}:\n{shown}")
    parts = list(by_text.values())
    if skills:
        parts.append("Agent Skills. When one fits the task, read its file first:")
        parts += skills.values()
    return encodable("\n".join(parts)), [encodable(problem) for problem in problems]


def find_author(log: Log, workspace: str, at: float, unattended: list[str]) -> SessionRow | None:
    """`unattended` are the sessions that had a server or a leftover process at that time."""
    for row in queries.lately_active(log, workspace, at - 1):
        if _was_running_code(log, row.id, at):
            return row
    for session in unattended:
        starter = log.session(session)
        if starter and starter.workspace == workspace:
            return starter
    return None


def _was_running_code(log: Log, session: str, at: float) -> bool:
    running = set()
    for record in log.stream(session, types=[CellStarted, CellFinished, JobStarted, JobFinished]):
        match record.event:
            case CellStarted() | JobStarted(wait=True) if record.time <= at + CLOCK_SLACK_S:
                running.add(record.id)
            case CellFinished(cell=started) | JobFinished(job=started) if record.time < at:
                running.discard(started)
    return bool(running)

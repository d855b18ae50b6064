"""The user's rules for an agent's change, as they are at the moment when they are applied.

A command refreshes the rules in a session's config. But a run that is under way, a schedule and a sub-agent get no
command, so the project's settings are read again for each check, review and acceptance.
"""

from collections.abc import Sequence
from pathlib import Path

from reprise.actors.deciders.refiner.harness_checks import Refused, stricter
from reprise.actors.deciders.refiner.harness_verdicts import undecided, waiting_since_review
from reprise.actors.refiner import threads
from reprise.actors.refiner.forbid import check_forbidden
from reprise.actors.runtime import Runtime
from reprise.events import settings
from reprise.events.config import Config, Refining
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit, HarnessJudged
from reprise.events.home import Home
from reprise.events.settings.project import Project
from reprise.events.storage.log import Log
from reprise.projections.harness import Change, Harness

MAX_SETTINGS_BYTES = 1_000_000


class WaitsForUser(RepriseError):
    """`refine.approve` is "user", so no reviewer may accept the change."""


async def check_edits(runtime: Runtime, project: str, config: Config, edits: Sequence[Edit]) -> None:
    """Raise Refused if the edits are forbidden, and RepriseError if that cannot be told."""
    await threads.query(runtime, _check_edits, runtime.home, project, config, edits)


def _check_edits(log: Log, home: Home, project: str, config: Config, edits: Sequence[Edit]) -> None:
    check_forbidden(edits, present_rules(log, home, project, config).forbid)


async def check_acceptable(runtime: Runtime, change: Change, config: Config) -> Refining:
    """Return the present rules, if they let a reviewer accept this change.

    Otherwise raise WaitsForUser, or what `check_edits` raises.
    """
    edits = [edit for _, edit in change.edits]
    rules = await threads.query(runtime, present_rules, runtime.home, change.project, config)
    if rules.approve == "user":
        raise WaitsForUser(f"change {change.id} waits for you: reprise harness approve {change.id}")
    if rules.forbid:
        await threads.in_thread(runtime, check_forbidden, edits, rules.forbid)
    return rules


async def objections(runtime: Runtime, harness: Harness, settling: int) -> dict[int, HarnessJudged]:
    """Return what to log instead of an acceptance, for the changes that a verdict on `settling` may release.

    They passed their reviews earlier, and the rules may have become stricter since.
    """
    found = {}
    for change in waiting_since_review(harness, settling):
        try:
            await check_acceptable(runtime, change, _config_of(runtime.log, change.session))
        except Refused as refusal:
            found[change.id] = HarnessJudged(change.id, "rejected", str(refusal), "reviewer")
        except RepriseError as error:
            found[change.id] = undecided(change.id, str(error))
    return found


def _config_of(log: Log, session: str) -> Config:
    row = log.session(session)
    if row is None or row.status == "removed":
        raise RepriseError("its session was removed")
    return log.config(session)


def present_rules(log: Log, home: Home, project_id: str, config: Config) -> Refining:
    """Return the stricter of a session's rules and its project's. This reads files."""
    project = Project(project_id, Path(config.rights.workspace))
    try:
        _check_readable(project.config)
        values, _ = project.settings(home, log)
    except (RepriseError, OSError) as error:
        raise RepriseError(f"the project's settings cannot be read, so no change can pass: {error}") from None
    of_refiner = {name: value for name, value in values.items() if name.startswith("refine.")}
    of_project = settings.configure(settings.DEFAULT_CONFIG, of_refiner).refine
    return stricter(config.refine, of_project)


def _check_readable(path: Path) -> None:
    """A cell may have put a pipe there, or a huge file, which would keep a thread for ever."""
    if not path.exists():
        return
    if not path.is_file() or path.stat().st_size > MAX_SETTINGS_BYTES:
        raise RepriseError(f"{path} must be a file of at most {MAX_SETTINGS_BYTES:,} bytes")

"""One attempt, from plain data to plain data. It runs in a worker, on this machine or another."""

import contextlib
import io
import multiprocessing.util
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import msgspec
from msgspec.structs import replace

from reprise.actors.refiner.instructions import user_skill_folders
from reprise.actors.secrets import redact
from reprise.actors.travel import bundle
from reprise.events import settings
from reprise.events.errors import RepriseError
from reprise.events.harness import Edit
from reprise.events.home import Home
from reprise.events.kernel import CellFinished, KernelStarted
from reprise.events.model import CallDropped, ModelFailed, ModelReplied, RetryScheduled
from reprise.events.session import SessionSetAside, TurnEnded
from reprise.events.settings.project import Project
from reprise.events.storage.log import Log
from reprise.events.text import clean, shorten
from reprise.events.text.harness_folder import write_folder
from reprise.events.version import VERSION
from reprise.tools.client import context, following, sessions, steering
from reprise.tools.client.embedded import Embedded
from reprise.tools.client.harness import ProjectHarness
from reprise.tools.eval.benchmarks import SCORERS
from reprise.tools.eval.environments import Attached
from reprise.tools.eval.files import Files, unpack
from reprise.tools.eval.results import Outcome, Result
from reprise.tools.eval.tasks import Task

ATTEMPTS_PER_HOME = 50  # a home only grows
KEPT_CHARS = 2000


class Unusable(RepriseError):
    """The key, the account or the model's name is wrong, so every other attempt would fail too."""


class Job(msgspec.Struct, frozen=True):
    task: Task  # with its context inline
    attempt: int
    files: Files
    settings: settings.Values
    script: str
    mode: str
    harness: list[Edit]
    hidden: list[Path]
    version: str


class Desk:
    """Warm actors in a private home, for one thread's attempts."""

    def __init__(self) -> None:
        with contextlib.ExitStack() as held:
            self.folder = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="reprise-eval-"))).resolve()
            (home := Home(self.folder / "home")).create()
            home.keys.symlink_to(Home.find().keys)
            self.client, self.used = held.enter_context(Embedded(home)), 0
            # Unlike atexit, this also runs when a worker process ends.
            self.close = multiprocessing.util.Finalize(None, held.pop_all().close, exitpriority=0)


desks: dict[int, Desk] = {}


def attempt(job: Job) -> Outcome:
    outcome, thread = Outcome(Result(job.task.id, job.attempt)), threading.get_ident()
    try:
        if job.version != VERSION:
            raise RepriseError(f"a worker has Reprise {VERSION}: install {job.version} there")
        desk = desks[thread] = desks.get(thread) or Desk()
        desk.used += 1
        with tempfile.TemporaryDirectory(dir=desk.folder, ignore_cleanup_errors=True) as folder:
            _attempt(desk.client, Path(folder), job, outcome)
    except Exception as error:
        outcome.unusable = str(error) if isinstance(error, Unusable) else ""
        said = str(error) if isinstance(error, RepriseError) else repr(error)
        outcome.result = replace(outcome.result, score=None, status="error", detail=shorten(clean(said), KEPT_CHARS))
    if thread in desks and (desks[thread].used >= ATTEMPTS_PER_HOME or outcome.result.score is None):
        desks.pop(thread).close()
    return outcome


def _attempt(client: Embedded, folder: Path, job: Job, outcome: Outcome) -> None:
    (workspace := folder / "workspace").mkdir()
    tree, result = _start(client, workspace, job), outcome.result
    try:
        _play(client, tree, job.task, result)
        if job.mode == "continual":
            outcome.harness = [entry.as_edit() for entry in ProjectHarness(client, workspace).entries()]
    finally:
        rows = client.log.sessions(tree=tree)
        result.tokens, result.cost = sum(row.tokens for row in rows), sum(row.cost for row in rows)
        secrets = client.control.runtime.secrets(tree, client.log.config(tree))
        bundle.write(client.home, client.log, tree, folder / "bundle", secrets)
        outcome.bundle = (folder / "bundle").read_bytes()
    client.trees.put_to_sleep(tree)
    shutil.rmtree(client.home.tree(tree), ignore_errors=True)  # whatever a cell has locked goes with the home


def _start(client: Embedded, workspace: Path, job: Job) -> str:
    """A new workspace is a new project, so the attempt shares no history, H or agents with another."""
    unpack(job.files, workspace)
    if (root := Project.at(workspace, client.log).workspace) != workspace:
        raise RepriseError(f"the temporary folder is inside the repository {root}: set TMPDIR to another")
    hidden = [*job.hidden, Path(tempfile.gettempdir()), Home.find().folder, *user_skill_folders(os.environ)]
    order = sessions.SessionRequest(environment=bool(job.task.environment), hidden=tuple(map(os.path.realpath, hidden)))
    order.flags = job.settings | {"gate": (*job.settings["gate"], *job.task.gate)}
    if job.script:
        (script := workspace.with_name("model.py")).write_text(job.script, "utf-8")
        order.flags["model"] = f"script:{script}"
    if (text := job.task.context_text) is not None:
        order.context = lambda store: context.from_stream("the context", io.BytesIO(text.encode()), store)
    if job.mode == "frozen":
        order.harness = workspace.with_name("harness")
        write_folder(order.harness, job.harness)
    elif job.harness:
        ProjectHarness(client, workspace).change("carried over", [replace(edit, base=0) for edit in job.harness])
    return sessions.start(client, workspace, order)


def _play(client: Embedded, tree: str, task: Task, result: Result) -> None:
    scores, log = [], client.log
    with contextlib.ExitStack() as held:
        world = task.environment and held.enter_context(contextlib.closing(Attached(task.environment)))
        if world:
            client.control.runtime.environments[tree] = world.answer
            held.callback(client.control.runtime.environments.pop, tree)
        started = time.monotonic()
        steering.send(client, tree, f"{task.prompt}\n\n{world.briefing}" if world else task.prompt)
        list(following.follow(client, tree, 0, read=False))
        result.seconds, ended = round(time.monotonic() - started, 3), sessions.outcome(log, tree)
        fault = _fault(log, tree, ended)
        sessions.settle(client, tree)
        if fault:
            raise RepriseError(fault)
        scores += [world.score()] if world else []
    answer, result.detail = (ended.text.strip(), "") if ended.status == "done" else (None, ended.text)
    if task.expect is not None:
        scorer = SCORERS[task.scorer] if task.scorer else str.__eq__
        scores.append(0.0 if answer is None else scorer(answer, str(task.expect).strip()))
    if task.check:
        code, output = client.run(_check, client, tree, task.check)
        scores.append(code == 0)
        result.detail = f"{result.detail}\nthe check exited with {code}\n{output}".strip()
    if not all(0 <= score <= 1 for score in scores):
        raise RepriseError(f"a score must be from 0 to 1, and the environment gave {scores[0]}")
    result.score, result.status, result.answer = float(min(scores)), ended.status, shorten(answer or "", KEPT_CHARS)


async def _check(client: Embedded, tree: str, command: str) -> tuple[int, str]:
    runtime = client.control.runtime
    config = runtime.log.config(tree)
    async with runtime.sandboxes.lease(tree, config.rights) as place:
        ran = await runtime.launcher.command(place.sandbox, command, cwd=config.cwd, timeout_s=config.gate_timeout_s)
    output = ran.output + "\n[stopped at gate_timeout]" * ran.timed_out
    return ran.code, shorten(redact(output, runtime.secrets(tree, config)), KEPT_CHARS)


def _fault(log: Log, tree: str, ended: TurnEnded) -> str:
    """Why this attempt says nothing of the agent, if so. A request that a cell got wrong is the agent's own doing."""
    outages: dict[int, str] = {}  # the calls that were given up
    for record in log.tree(tree, types=[ModelFailed, RetryScheduled, CallDropped, SessionSetAside]):
        match event := record.event:
            case SessionSetAside():
                return event.reason
            case ModelFailed(kind="transient" | "rate_limit"):
                outages[event.call] = event.message
            case RetryScheduled() | CallDropped():
                outages.pop(event.call, None)
    last = (found := log.last(tree, ModelFailed, ModelReplied)) and found.event
    kind = last.kind if isinstance(last, ModelFailed) else ""
    # Any other refusal quotes the service, and may be about this task alone.
    if kind == "fatal" and not log.last(tree, ModelReplied) and "the model service answered" not in ended.text:
        raise Unusable(ended.text)
    cut_off = (ended.status == "failed" and kind) or (ended.status == "limit" and kind in ("transient", "rate_limit"))
    if cut_off or ended.status == "stopped":
        return ended.text
    if not log.last(tree, KernelStarted) and (cell := log.last(tree, CellFinished)):
        return f"no kernel could start: {getattr(cell.event, 'note', '')}"
    return next(iter(outages.values()), "")

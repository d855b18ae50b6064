"""`reprise eval`."""

import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any, cast

import click

from reprise.events import settings
from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Edit
from reprise.events.settings.project import settings_here
from reprise.events.text import read_text
from reprise.events.text.harness_folder import read_folder
from reprise.events.version import VERSION
from reprise.tools.cli import options
from reprise.tools.cli.terminal import connect, note, say, table
from reprise.tools.client import sessions
from reprise.tools.client.harness import ProjectHarness
from reprise.tools.eval import results, tasks

MODES, COUNT = click.Choice(("fresh", "frozen", "continual")), click.IntRange(1, 10_000)
FOLDER = click.Path(file_okay=False, path_type=Path)
CANNOT_TELL = 126  # `harness bisect` then stops, where any other failure would blame the H under test


def _settings(flags: dict[str, Any]) -> settings.Values:
    """Gates and `refine.check` in a settings file are about the user's project, not about a task's workspace."""
    client = connect()
    values, held = settings_here(client.home, client.log)
    if held:
        note(f"ignoring the project's {', '.join(held)} until you run `reprise trust`")
    values = settings.layered(values | {"gate": (), "refine.check": ""}, options.given(flags))
    settings.connected(settings.configure(settings.DEFAULT_CONFIG, values), os.environ)  # checks the endpoints
    return values


def _harness(mode: str, at: int | None, folder: Path | None) -> list[Edit]:
    if (at is not None) + bool(folder) > (mode != "fresh"):
        raise UsageError("give --at or --from, not both, and with --harness frozen or continual")
    if folder or (mode != "frozen" and at is None):
        return read_folder(folder) if folder else []
    with tempfile.TemporaryDirectory() as copy:
        ProjectHarness(connect(), Path.cwd()).export(Path(copy), at)
        return read_folder(Path(copy))


@click.command("eval")
@click.argument("source", metavar="TASKS", required=False)
@click.option("--out", type=FOLDER, required=True, metavar="DIR", help="For the results. The same DIR resumes a run.")
@click.option("--repeats", type=COUNT, default=1, metavar="K", help="Attempts at each task. [default: 1]")
@click.option("--jobs", type=COUNT, metavar="N", help="Attempts at once. [default: 4, or the cluster's threads]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the attempts on this Dask cluster.")
@click.option("--harness", "mode", type=MODES, default="fresh", help="H is empty (default), fixed or carried along.")
@click.option("--at", type=click.IntRange(0), metavar="EVENT", help="Use this project's H as of that event.")
@click.option("--from", "folder", type=Path, metavar="DIR", help="Use this exported H.")
@click.option("--against", type=Path, metavar="DIR", help="Compare with that run, task by task.")
@click.option("--min-score", type=float, metavar="X", help="Exit with 3 if the mean score is lower.")
@options.setting_options
def eval_(source: str | None, out: Path, against: Path | None, min_score: float | None, **flags: Any) -> int:
    """Score the agent on a file of tasks. Without TASKS, report on the run in DIR."""
    from reprise.tools.eval import report

    other = results.Run(against.resolve()) if against else None
    if under_test := os.environ.pop("REPRISE_HARNESS", ""):
        flags |= {"mode": "frozen", "at": None, "folder": Path(under_test)}
    bisecting = under_test and min_score is not None
    try:
        run = _run(source, out.resolve(), other, bool(under_test), flags) if source else results.Run(out.resolve())
    except RepriseError as error:
        error.exit_code = CANNOT_TELL if bisecting else error.exit_code
        raise
    (run.folder / "report.html").write_bytes(report.page(run, other))
    table(report.summary(run, other))
    note(f"the report is {run.folder / 'report.html'}", dim=True)
    if missing := run.size - len(run.scored):
        note(f"reprise: {missing:,} of {run.size:,} attempts have no score. Run the eval again to make up for them.")
        return CANNOT_TELL if bisecting else 1
    score = round(fmean(report.means(run).values()), 12)
    if under_test:
        say(str(score))
    if min_score is not None and score < min_score:
        note(f"reprise: the mean score of {score:g} is below {min_score:g} (--min-score)")
        return 3
    return 0


def _run(source: str, out: Path, other: results.Run | None, under_test: bool, flags: dict[str, Any]) -> results.Run:
    from reprise.tools.eval import attempt, report, runner

    repeats, jobs, scheduler, mode = map(flags.pop, ("repeats", "jobs", "scheduler", "mode"))
    harness = _harness(mode, flags.pop("at"), flags.pop("folder"))
    values, (suite, digests) = _settings(flags), tasks.load(source, out)
    script = read_text(Path(values["model"][7:])) if values["model"].startswith("script:") else ""
    played = {"model": f"script:{Path(values['model']).name}", "script": tasks.digest(script)} if script else {}
    plan = results.Plan(digests, repeats, mode, values | played | {"the content of H": tasks.digest(harness)})
    hidden = [out, other.folder if other and report.shared_tasks(plan, other) else out, *tasks.secrets(source, suite)]
    if under_test and (out / "run.json").exists() and tasks.digest(results.Run(out).plan) != tasks.digest(plan):
        out /= tasks.digest(plan)  # a check or a bisection runs one command for many an H
    template = attempt.Job(suite[0], 0, [], values, script, mode, harness, hidden, VERSION)
    with runner.cluster(scheduler, jobs) if scheduler else runner.local(jobs) as pool, results.opened(out, plan) as run:
        new, left = runner.carry_out(run, suite, template, pool), run.size - len(run.results)
        terminal = sys.stderr.isatty()
        with click.progressbar(new, left, label="attempts", show_pos=True, file=sys.stderr, hidden=not terminal) as bar:
            for result in bar:
                sessions.report_spend([cast(Any, result)])
                if result.score is None or not terminal:
                    how = f"error: {result.detail}" if result.score is None else f"{result.score:g}"
                    note("\n" * terminal + f"{result.id}, attempt {result.attempt}: {how}")
    return run

"""`reprise eval`."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

import click

from reprise.events.errors import UsageError
from reprise.events.harness import Edit
from reprise.events.harness_folder import read_folder
from reprise.events.text import read_text
from reprise.events.version import VERSION
from reprise.tools import sessions, settings
from reprise.tools.commands import connect, note, options, say, table
from reprise.tools.project import Project

if TYPE_CHECKING:
    from reprise.tools.eval.results import Run

MODES = click.Choice(("fresh", "frozen", "continual"), case_sensitive=False)
COUNT = click.IntRange(1, 10_000)
CANNOT_TELL = 126  # `harness bisect` then stops, where any other failure would blame the H under test


def _settings(flags: dict[str, Any]) -> settings.Values:
    """Gates and `refine.check` in a settings file are about the user's project, not about a task's workspace."""
    client = connect()
    values = settings.home_settings(client.home)
    if not Path.home().resolve().is_relative_to(Path.cwd()):
        values, held = Project.at(Path.cwd(), client.log).settings(client.home, client.log)
        if held:
            note(f"ignoring the project's {', '.join(held)} until you run `reprise trust`")
    values |= {"gate": (), "refine.check": ""}
    return values | {name: settings.merged(values[name], value) for name, value in options.given(flags).items()}


def _harness(mode: str, at: int | None, folder: Path | None) -> list[Edit]:
    from reprise.tools.harness import ProjectHarness

    if (at is not None) + bool(folder) > (mode != "fresh"):
        raise UsageError("give --at or --from, not both, and with --harness frozen or continual")
    if folder or (mode != "frozen" and at is None):
        return read_folder(folder) if folder else []
    with tempfile.TemporaryDirectory() as copy:
        ProjectHarness(connect(), Path.cwd()).export(Path(copy), at)
        return read_folder(Path(copy))


@click.command("eval")
@click.argument("source", metavar="TASKS", required=False)
@click.option("--out", type=Path, required=True, metavar="DIR", help="For the results. The same DIR resumes a run.")
@click.option("--repeats", type=COUNT, default=1, metavar="K", help="Attempts at each task. [default: 1]")
@click.option("--jobs", type=COUNT, metavar="N", help="Attempts at once. [default: 4, or the cluster's threads]")
@click.option("--scheduler", metavar="ADDRESS", help="Run the attempts on this Dask cluster.")
@click.option("--harness", "mode", type=MODES, help="Empty H, a fixed copy, or carried along. [default: fresh]")
@click.option("--at", type=click.IntRange(0), metavar="EVENT", help="Use this project's H as of that event.")
@click.option("--from", "folder", type=Path, metavar="DIR", help="Use this exported H.")
@click.option("--against", type=Path, metavar="DIR", help="Compare with that run, task by task.")
@click.option("--min-score", type=float, metavar="X", help="Exit with 3 if the mean score is lower.")
@options.setting_options
def eval_(source: str | None, out: Path, against: Path | None, min_score: float | None, **flags: Any) -> int:
    """Score the agent on a file of tasks. Without TASKS, report on the run in DIR."""
    from reprise.tools.eval import report, results

    other = results.Run(against.resolve()) if against else None
    if under_test := os.environ.pop("REPRISE_HARNESS", ""):
        flags |= {"mode": "frozen", "at": None, "folder": Path(under_test)}
    run = _run(source, out.resolve(), other, bool(under_test), **flags) if source else results.Run(out.resolve())
    (run.folder / "report.html").write_bytes(report.page(run, other))
    table(report.summary(run, other))
    note(f"the report is {run.folder / 'report.html'}", dim=True)
    if missing := run.size - len(run.scored):
        note(f"reprise: {missing:,} of {run.size:,} attempts have no score. Run the eval again to make up for them.")
        return CANNOT_TELL if under_test and min_score is not None else 1
    score = round(fmean(report.means(run).values()), 12)
    if under_test:
        say(str(score))
    if min_score is not None and not score >= min_score:
        note(f"reprise: the mean score of {score:g} is below {min_score:g} (--min-score)")
        return 3
    return 0


def _run(
    source: str,
    out: Path,
    other: "Run | None",
    under_test: bool,
    repeats: int,
    jobs: int | None,
    scheduler: str | None,
    mode: str | None,
    at: int | None,
    folder: Path | None,
    **flags: Any,
) -> "Run":
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from reprise.tools.eval import attempt, pools, report, results, runner, tasks

    mode, values = mode or "fresh", _settings(flags)
    harness, (suite, prints) = _harness(mode, at, folder), tasks.load(source, out)
    script = read_text(Path(values["model"][7:])) if values["model"].startswith("script:") else ""
    named = {name: value for name, value in values.items() if name not in ("store_gb", "idle_exit")}
    named |= {"model": f"script:{Path(values['model']).name}", "script": tasks.digest(script)} if script else {}
    plan = results.Plan(prints, repeats, mode, tasks.digest(harness), named)
    if other:
        report.shared_tasks(plan, other)
    hidden = tuple(
        {os.path.realpath(path) for path in (out, (other.folder if other else out), *tasks.secret_paths(source, suite))}
    )
    if under_test and (out / "run.json").exists() and results.differences(results.Run(out).plan, plan):
        out /= tasks.digest(plan)  # a check or a bisection runs one command for many an H
    template = attempt.Job(suite[0], 0, b"", values, script, mode, harness, hidden, VERSION)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with contextlib.ExitStack() as held:
        pool = held.enter_context(pools.cluster(scheduler, jobs) if scheduler else pools.local(jobs))
        run = held.enter_context(results.opened(out, plan))
        bar = held.enter_context(Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty()))
        line = bar.add_task("attempts", total=run.size, completed=len(run.results))
        for result in runner.carry_out(run, suite, template, pool):
            sessions.report_spend([result])
            bar.advance(line)
            if result.score is None or bar.disable:
                how = f"error: {result.detail}" if result.score is None else f"{result.score:g}"
                note(f"[{len(run.results)}/{run.size}] {result.id}, attempt {result.attempt}: {how}")
    return run

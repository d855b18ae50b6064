"""What a run's rows say, for the terminal and as a page."""

import itertools
from collections import Counter
from statistics import fmean

from reprise.events.errors import UsageError
from reprise.tools.eval import stats
from reprise.tools.eval.results import Plan, Run
from reprise.tools.report.page import Series, dollars, duration, line_plot, render

Lines = list[tuple[str, str]]


def scores(run: Run) -> dict[str, list[float]]:
    """Of the tasks that have any, in the order of the task file."""
    found: dict[str, list[float]] = {id: [] for id in run.plan.tasks}
    for result in run.scored:
        found[str(result.id)].append(result.score or 0.0)
    return {id: own for id, own in found.items() if own}


def means(run: Run) -> dict[str, float]:
    return {id: fmean(own) for id, own in scores(run).items()}


def _shown(estimate: stats.Estimate, tasks: int, sign: str = "") -> str:
    value, low, high = (f"{number:{sign}.3f}" for number in estimate)
    return f"{value}  (95% interval {low} to {high}, {tasks:,} task{'s' * (tasks != 1)})"


def _quality(run: Run) -> Lines:
    by_task, curve, repeats = scores(run).values(), list(means(run).values()), run.plan.repeats
    lines = [("mean score", _shown(stats.mean(curve), len(curve)))]
    for name, measure in (("pass", stats.pass_at), ("best", stats.best_at)):
        for k in sorted({repeats, *(k for k in (1, 2, 5, 10, 100) if k < repeats)}):
            if values := [measure(k, own) for own in by_task if len(own) >= k]:
                lines.append((f"{name}@{k}", _shown(stats.mean(values), len(values))))
    edges = itertools.pairwise(sorted({len(curve) * fifth // 5 for fifth in range(6)}))
    steps = "  ".join(f"{fmean(curve[start:end]):.2f}" for start, end in edges)
    return [*lines, ("learning curve", f"{steps}  (mean score by fifth of the task file)")]


def _compute(run: Run) -> Lines:
    rows = run.results + run.retried
    tokens, cost, seconds = (sum(getattr(row, name) for row in rows) for name in ("tokens", "cost", "seconds"))
    return [
        ("tokens", f"{tokens:,}  ({tokens // len(rows):,} an attempt)"),
        ("cost", f"{dollars(cost)}  ({dollars(cost / len(rows))} an attempt)" if cost else "none known"),
        ("time", f"{duration(seconds)}  ({duration(seconds / len(rows))} an attempt)"),
    ]


def shared_tasks(plan: Plan, other: Run) -> list[str]:
    if not (ids := [id for id, content in plan.tasks.items() if other.plan.tasks.get(id) == content]):
        raise UsageError(f"{other.folder} has none of the same tasks, so the runs cannot be compared")
    return ids


def _comparison(run: Run, other: Run) -> Lines:
    ours, theirs = means(run), means(other)
    if not (ids := [id for id in shared_tasks(run.plan, other) if id in ours and id in theirs]):
        return [("against", f"{other.folder}: no task is scored in both")]
    changes = [round(ours[id] - theirs[id], 12) for id in ids]
    _, low, high = change = stats.difference(changes)
    better, worse = sum(c > 0 for c in changes), sum(c < 0 for c in changes)
    verdict = "better" if low > 0 else "worse" if high < 0 else "not clearly different"
    tally = f"better on {better:,}, worse on {worse:,}, equal on {len(ids) - better - worse:,}"
    return [
        ("against", f"{other.folder}: {other.plan.settings['model']}, {other.plan.harness} harness"),
        *((f"its {name}", value) for name, value in _compute(other)),
        ("paired difference", _shown(change, len(ids), "+")),
        ("verdict", f"this run is {verdict}  ({tally})"),
    ]


def summary(run: Run, other: Run | None) -> Lines:
    plan, endings = run.plan, Counter(result.status for result in run.scored).most_common()
    ended, errors = "".join(f"; {count:,} {status}" for status, count in endings), len(run.results) - len(run.scored)
    return [
        ("model", plan.settings["model"]),
        ("harness", plan.harness),
        *[("sandbox", "off, so agents could read the answers")] * (plan.settings["sandbox"] == "off"),
        ("scored", f"{len(run.scored):,} of {run.size:,} attempts  ({plan.repeats} a task{ended})"),
        ("errors", f"{errors:,}  (of Reprise or the service, so not scored; {len(run.retried):,} more were redone)"),
        *(_quality(run) if run.scored else []),
        *(_compute(run) if run.results else []),
        *(_comparison(run, other) if other else []),
    ]


def page(run: Run, other: Run | None) -> bytes:
    places = {id: place for place, id in enumerate(run.plan.tasks, 1)}

    def curve(name: str, of: Run, look: str) -> Series:
        own = means(of)
        ids = [id for id in shared_tasks(run.plan, of) if id in own]
        totals = zip(ids, itertools.accumulate(own[id] for id in ids), strict=True)
        return Series(name, [(places[id], total / count) for count, (id, total) in enumerate(totals, 1)], look)

    curves = [*([curve(other.folder.name, other, "second")] if other else []), curve("this run", run, "first")]
    plot = line_plot("Learning curve", curves, "{:g}".format, "{:g}".format, len(places))
    rows = sorted(run.results, key=lambda result: (places[str(result.id)], result.attempt))
    return render("eval.html", name=run.folder.name, lines=summary(run, other), plot=plot, rows=rows, against=other)

"""`reprise harness`: reading H, changing it, and taking changes back."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from textwrap import indent
from typing import Any, get_args

import click
from msgspec.structs import replace

from reprise.events.errors import RepriseError, UsageError
from reprise.events.harness import Edit, Kind, Scope
from reprise.events.text import read_text
from reprise.events.views import ChangeResult
from reprise.projections import briefing
from reprise.projections.harness import Entry, Step, written
from reprise.tools.cli.terminal import connect, emit, event_id, json_option, note, say, table, typed
from reprise.tools.client.harness import ProjectHarness

# Content may start with a list or a header. With `-h` on, click would find that flag in any such text with an h in it.
DASHES_ALLOWED = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
KINDS, SCOPES = (click.Choice(get_args(names), case_sensitive=False) for names in (Kind, Scope))
kind_argument, event_argument = click.argument("kind", type=KINDS), click.argument("event", type=event_id)
scope_option = click.option("--scope", type=SCOPES, default="project", show_default=True)
file_option = click.option("--file", type=Path, help="Take the content from this file.")
at_option = click.option("--at", type=event_id, metavar="EVENT", help="As it was just after this event.")


def here() -> ProjectHarness:
    return ProjectHarness(connect(), Path.cwd())


def done(outcome: ChangeResult) -> None:
    say(outcome.report)


def content_from(content: str | None, file: Path | None) -> str | None:
    if content and re.fullmatch(r"--[a-z-]+", content):
        raise UsageError(f"there is no option {content}")
    if file and content is not None:
        raise UsageError("give CONTENT or --file, not both")
    return read_text(file) if file else content and typed(content)


@click.group()
def harness() -> None:
    """What agents have learned in this project. That is H: prompts, sub-agent specs, skills and memory."""


@harness.command()
@click.argument("kind", type=KINDS, required=False)
@click.argument("name", required=False)
@at_option
@json_option
def show(kind: Kind | None, name: str | None, at: int | None, as_json: bool) -> None:
    """Print the accepted entries of this project and of the user."""
    if (frozen := os.environ.get("REPRISE_HARNESS")) and at is None:
        from reprise.events.text.harness_folder import read_folder

        entries = [entry for edit in read_folder(Path(frozen)) if (entry := written(0, edit))]
    else:
        entries = here().entries(at, name)
    entries = [entry for entry in entries if kind in (None, entry.kind) and name in (None, entry.name)]
    if name and not entries:
        raise UsageError(f"there is no {kind} {name!r}")
    if as_json:
        return emit(*entries)
    if not entries:
        return note("the harness is empty")
    say(entries[0].content if name else "\n".join(map(_listed, entries)))


def _listed(entry: Entry) -> str:
    marks = ", ".join(filter(None, ("pinned" * entry.pinned, "user" * (entry.scope == "user"), entry.description)))
    return f"{entry.kind} {entry.name}" + f" ({marks})" * bool(marks) + f"\n{indent(entry.content.rstrip(), '    ')}"


@harness.command(context_settings=DASHES_ALLOWED)
@kind_argument
@click.argument("name")
@click.argument("content", required=False)
@file_option
@click.option("--description", default="", metavar="TEXT", help="One line on when it is of use.")
@click.option("--pin", "pinned", is_flag=True, help="No agent or rollback can change it, and reviewers enforce it.")
@scope_option
def add(content: str | None, file: Path | None, **fields: Any) -> None:
    """Add an entry. CONTENT may be - for standard input."""
    if (content := content_from(content, file)) is None:
        raise UsageError("give the CONTENT, or --file")
    done(here().add(Edit(content=content, **fields)))


@harness.command(context_settings=DASHES_ALLOWED)
@kind_argument
@click.argument("name")
@click.argument("content", required=False)
@file_option
@click.option("--description", metavar="TEXT", help="One line on when it is of use.")
@click.option("--pin/--unpin", "pinned", default=None, help="Protect it from agents and rollbacks, or stop doing so.")
@click.option("--scope", type=SCOPES, help="Move it to this scope.")
def edit(kind: Kind, name: str, content: str | None, file: Path | None, **fields: Any) -> None:
    """Change an entry. With nothing else given, open it in your editor."""
    project, fields["content"] = here(), content_from(content, file)
    old = project.find(kind, name)
    if not (changes := {field: value for field, value in fields.items() if value is not None}):
        if not sys.stdin.isatty():
            raise UsageError("give the new CONTENT, since there is no terminal for an editor")
        changes["content"] = click.edit(old.content, extension=".py" if kind == "skill" else ".md") or old.content
    note("nothing changed") if replace(old, **changes) == old else done(project.edit(old, **changes))


@harness.command()
@kind_argument
@click.argument("name")
@click.option("--scope", type=SCOPES, help="If both have it. [default: project]")
def rm(kind: Kind, name: str, scope: Scope | None) -> None:
    """Remove an entry. It stays in the history."""
    project = here()
    done(project.edit(project.find(kind, name, scope), content=None))


@harness.command()
@click.argument("event", type=event_id, required=False)
@json_option
def history(event: int | None, as_json: bool) -> None:
    """List the changes, oldest first, or show one in full."""
    project = here()
    changes = project.harness.history(project.id) if event is None else [project.change_at(event)]
    fields = ("id", "status", "summary", "time", "source", "session", "reason", "settled")
    if as_json:
        return emit(*({field: getattr(change, field) for field in fields} for change in changes))
    if event is not None:
        return say(briefing.report(changes[0], steps := project.harness.steps(changes[0]), len(steps)))
    rows = []
    for change in changes:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(change.time))
        rows.append((str(change.id), when, change.status, change.source, " ".join(change.summary.split())[:100]))
    table([("ID", "TIME", "STATUS", "BY", "SUMMARY"), *rows]) if rows else note("nothing has changed yet")


@harness.command()
@click.argument("a", type=event_id)
@click.argument("b", type=event_id, required=False)
def diff(a: int, b: int | None) -> None:
    """Show how H differs between two events, or since one."""
    project = here()
    old, new = ({(e.scope, (e.kind, e.name)): e for e in project.entries(at)} for at in (a, b))
    steps = [Step(key, scope, old.get((scope, key)), new.get((scope, key))) for scope, key in sorted(old | new)]
    say(briefing.diff(steps) or "no difference")


@harness.command()
@kind_argument
@click.argument("name")
@json_option
def blame(kind: Kind, name: str, as_json: bool) -> None:
    """Trace an entry to its changes and their evidence."""
    project = here()
    if not (trail := project.blame((kind, name))):
        raise UsageError(f"there has never been a {kind} {name!r} in this project")
    if not as_json:
        return say("\n\n".join(project.account(change, [step]) for change, step in trail))
    fields = ("id", "source", "session", "summary")
    emit(*({field: getattr(change, field) for field in fields} | {"evidence": step.evidence} for change, step in trail))


@harness.command()
@event_argument
def approve(event: int) -> int:
    """Accept a proposed change yourself."""
    done(outcome := here().judge(event, accept=True))
    return int(outcome.status != "accepted")


@harness.command()
@event_argument
@click.argument("reason", default="")
def reject(event: int, reason: str) -> None:
    """Withdraw a proposed change. The agent is told REASON."""
    done(here().judge(event, accept=False, reason=reason))


@harness.command()
@event_argument
def rollback(event: int) -> None:
    """Make this project's H what it was just after EVENT. Pinned and user entries stay."""
    done(here().rollback(event))


@harness.command()
@event_argument
def revert(event: int) -> None:
    """Take back one change, unless a later one built on it."""
    done(here().revert(event))


@harness.command()
@click.option("--good", type=event_id, required=True, metavar="EVENT", help="The command passed as of this event.")
@click.option("--bad", type=event_id, metavar="EVENT", help="It fails as of this one. [default: now]")
@click.option("--run", "command", required=True, metavar="CMD", help="Exit 0 is good. It gets H in REPRISE_HARNESS.")
def bisect(good: int, bad: int | None, command: str) -> None:
    """Find the first change that makes a command fail. The live H does not move."""
    project = here()

    def passes(at: int) -> bool:
        with tempfile.TemporaryDirectory(prefix="reprise-harness-") as folder:
            project.export(Path(folder), at)
            environ = os.environ | {"REPRISE_HARNESS": folder}
            code = subprocess.call(command, shell=True, env=environ, stdin=subprocess.DEVNULL, stdout=sys.stderr)
        if code in (126, 127):
            raise RepriseError(f"the command cannot be run (exit {code})")
        note(f"as of event {at}: {'bad' if code else 'good'}")
        return not code

    culprit = project.bisect(good, bad, passes)
    say(f"the first bad change is {culprit.id}\n{briefing.report(culprit, project.harness.steps(culprit))}")


@harness.command()
@click.argument("folder", type=Path)
@at_option
@scope_option
def export(folder: Path, at: int | None, scope: Scope) -> None:
    """Write H as Markdown and Python files, to review in git."""
    note(f"entries written to {folder}: {here().export(folder, at, scope):,}")


@harness.command("import")
@click.argument("folder", type=Path)
@click.option("--prune", is_flag=True, help="Also remove the entries that the folder lacks.")
@scope_option
def import_(folder: Path, prune: bool, scope: Scope) -> None:
    """Add and update entries from an exported folder, as one change."""
    outcome = here().take(folder, scope, prune)
    done(outcome) if outcome else note("nothing changed")

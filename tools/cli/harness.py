"""`reprise harness` and the UI's `/harness`: reading H, changing it, and taking changes back."""

import os
import re
import time
from pathlib import Path
from textwrap import indent
from typing import Any, get_args

import click
from msgspec.structs import replace

from reprise.events.errors import UsageError
from reprise.events.harness import Edit, Kind, Scope
from reprise.tools.cli.console import Console, ConsoleGroup, pass_console
from reprise.tools.cli.terminal import event_id, json_option
from reprise.tools.client.harness import Change, Entry, ProjectHarness, entries_in

# Content may start with a list or a header. With `-h` on, click would find that flag in any such
# text with an h in it.
DASHES_ALLOWED = {"ignore_unknown_options": True, "help_option_names": ["--help"]}
KINDS = click.Choice(get_args(Kind), case_sensitive=False)
SCOPES = click.Choice(get_args(Scope), case_sensitive=False)
HISTORY_FIELDS = ("id", "status", "summary", "time", "source", "session", "reason", "settled")
BLAME_FIELDS = ("id", "source", "session", "summary")

kind_argument = click.argument("kind", type=KINDS)
event_argument = click.argument("event", type=event_id)
scope_option = click.option("--scope", type=SCOPES, default="project", show_default=True)
file_option = click.option("--file", type=Path, help="Take the content from this file.")
at_option = click.option("--at", type=event_id, metavar="EVENT", help="As it was just after this event.")


def _project(console: Console) -> ProjectHarness:
    return ProjectHarness(console.client, console.folder.absolute())


def _content(console: Console, content: str | None, file: Path | None) -> str | None:
    """Return the content that the argument or --file gives, if either does."""
    if content is None:
        return console.read(file) if file else None
    if re.fullmatch(r"--[a-z-]+", content):
        raise UsageError(f"there is no option {content}")
    if file:
        raise UsageError("give CONTENT or --file, not both")
    return console.typed(content)


def _fields(change: Change, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(change, name) for name in names}


@click.group(cls=ConsoleGroup)
def harness() -> None:
    """What agents have learned in this project. That is H: prompts, sub-agent specs, skills and memory."""


@harness.command()
@click.argument("kind", type=KINDS, required=False)
@click.argument("name", required=False)
@at_option
@json_option
@pass_console
def show(console: Console, kind: Kind | None, name: str | None, at: int | None, as_json: bool) -> None:
    """Print the accepted entries of this project and of the user."""
    frozen = os.environ.get("REPRISE_HARNESS")
    if frozen and at is None:
        entries = entries_in(Path(frozen))
    else:
        entries = _project(console).entries(at, name)
    entries = [entry for entry in entries if kind in (None, entry.kind) and name in (None, entry.name)]
    if name and not entries:
        raise UsageError(f"there is no {kind} {name!r}")
    if as_json:
        console.emit(*entries)
    elif not entries:
        console.note("the harness is empty")
    elif name:
        console.say(entries[0].content)
    else:
        console.say("\n".join(map(_listed, entries)))


def _listed(entry: Entry) -> str:
    marks = []
    if entry.pinned:
        marks.append("pinned")
    if entry.scope == "user":
        marks.append("user")
    if entry.description:
        marks.append(entry.description)
    head = f"{entry.kind} {entry.name}"
    if marks:
        head += f" ({', '.join(marks)})"
    return head + "\n" + indent(entry.content.rstrip(), "    ")


@harness.command(context_settings=DASHES_ALLOWED)
@kind_argument
@click.argument("name")
@click.argument("content", required=False)
@file_option
@click.option("--description", default="", metavar="TEXT", help="One line on when it is of use.")
@click.option("--pin", "pinned", is_flag=True, help="No agent or rollback can change it, and reviewers enforce it.")
@scope_option
@pass_console
def add(console: Console, content: str | None, file: Path | None, **fields: Any) -> None:
    """Add an entry. CONTENT may be - for standard input."""
    content = _content(console, content, file)
    if content is None:
        raise UsageError("give the CONTENT, or --file")
    result = _project(console).add(Edit(content=content, **fields))
    console.say(result.report)


@harness.command(context_settings=DASHES_ALLOWED)
@kind_argument
@click.argument("name")
@click.argument("content", required=False)
@file_option
@click.option("--description", metavar="TEXT", help="One line on when it is of use.")
@click.option("--pin/--unpin", "pinned", default=None, help="Protect it from agents and rollbacks, or stop doing so.")
@click.option("--scope", type=SCOPES, help="Move it to this scope.")
@pass_console
def edit(console: Console, kind: Kind, name: str, content: str | None, file: Path | None, **fields: Any) -> None:
    """Change an entry. With nothing else given, open it in your editor."""
    project = _project(console)
    fields["content"] = _content(console, content, file)
    old = project.find(kind, name)
    changes = {field: value for field, value in fields.items() if value is not None}
    if not changes:
        extension = ".py" if kind == "skill" else ".md"
        changes["content"] = console.edit(old.content, extension)
    if replace(old, **changes) == old:
        console.note("nothing changed")
    else:
        console.say(project.edit(old, **changes).report)


@harness.command()
@kind_argument
@click.argument("name")
@click.option("--scope", type=SCOPES, help="If both have it. [default: project]")
@pass_console
def rm(console: Console, kind: Kind, name: str, scope: Scope | None) -> None:
    """Remove an entry. It stays in the history."""
    project = _project(console)
    entry = project.find(kind, name, scope)
    console.say(project.edit(entry, content=None).report)


@harness.command()
@click.argument("event", type=event_id, required=False)
@json_option
@pass_console
def history(console: Console, event: int | None, as_json: bool) -> None:
    """List the changes, oldest first, or show one in full."""
    project = _project(console)
    if event is None:
        changes = project.history()
    else:
        changes = [project.change_at(event)]
    if as_json:
        console.emit(*(_fields(change, HISTORY_FIELDS) for change in changes))
    elif event is not None:
        console.say(project.report(changes[0], whole=True))
    elif changes:
        console.table([("ID", "TIME", "STATUS", "BY", "SUMMARY"), *map(_history_row, changes)])
    else:
        console.note("nothing has changed yet")


def _history_row(change: Change) -> tuple[str, ...]:
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(change.time))
    summary = " ".join(change.summary.split())
    return str(change.id), when, change.status, change.source, summary[:100]


@harness.command()
@click.argument("a", type=event_id)
@click.argument("b", type=event_id, required=False)
@pass_console
def diff(console: Console, a: int, b: int | None) -> None:
    """Show how H differs between two events, or since one."""
    console.say(_project(console).diff(a, b) or "no difference")


@harness.command()
@kind_argument
@click.argument("name")
@json_option
@pass_console
def blame(console: Console, kind: Kind, name: str, as_json: bool) -> None:
    """Trace an entry to its changes and their evidence."""
    project = _project(console)
    trail = project.blame((kind, name))
    if not trail:
        raise UsageError(f"there has never been a {kind} {name!r} in this project")
    if as_json:
        for change, step in trail:
            console.emit(_fields(change, BLAME_FIELDS) | {"evidence": step.evidence})
    else:
        accounts = [project.account(change, [step]) for change, step in trail]
        console.say("\n\n".join(accounts))


@harness.command()
@event_argument
@pass_console
def approve(console: Console, event: int) -> int:
    """Accept a proposed change yourself."""
    result = _project(console).judge(event, accept=True)
    console.say(result.report)
    if result.status != "accepted":
        return 1
    return 0


@harness.command()
@event_argument
@click.argument("reason", default="")
@pass_console
def reject(console: Console, event: int, reason: str) -> None:
    """Withdraw a proposed change. The agent is told REASON."""
    result = _project(console).judge(event, accept=False, reason=reason)
    console.say(result.report)


@harness.command()
@event_argument
@pass_console
def rollback(console: Console, event: int) -> None:
    """Make this project's H what it was just after EVENT. Pinned and user entries stay."""
    console.say(_project(console).rollback(event).report)


@harness.command()
@event_argument
@pass_console
def revert(console: Console, event: int) -> None:
    """Take back one change, unless a later one built on it."""
    console.say(_project(console).revert(event).report)


@harness.command()
@click.option("--good", type=event_id, required=True, metavar="EVENT", help="The command passed as of this event.")
@click.option("--bad", type=event_id, metavar="EVENT", help="It fails as of this one. [default: now]")
@click.option("--run", "command", required=True, metavar="CMD", help="Exit 0 is good. It gets H in REPRISE_HARNESS.")
@pass_console
def bisect(console: Console, good: int, bad: int | None, command: str) -> None:
    """Find the first change that makes a command fail. The live H does not move."""
    from reprise.tools.client import harness_bisect

    project = _project(console)
    show_output = None if console.has_terminal else console.note

    def passes(at: int) -> bool:
        passed = harness_bisect.passes(project, at, command, console.folder, show_output)
        verdict = "good" if passed else "bad"
        console.note(f"as of event {at}: {verdict}")
        return passed

    culprit = project.bisect(good, bad, passes)
    console.say(f"the first bad change is {culprit.id}\n{project.report(culprit)}")


@harness.command()
@click.argument("folder", type=Path)
@at_option
@scope_option
@pass_console
def export(console: Console, folder: Path, at: int | None, scope: Scope) -> None:
    """Write H as Markdown and Python files, to review in git."""
    count = _project(console).export(console.folder / folder, at, scope)
    console.note(f"entries written to {folder}: {count:,}")


@harness.command("import")
@click.argument("folder", type=Path)
@click.option("--prune", is_flag=True, help="Also remove the entries that the folder lacks.")
@scope_option
@pass_console
def import_(console: Console, folder: Path, prune: bool, scope: Scope) -> None:
    """Add and update entries from an exported folder, as one change."""
    result = _project(console).import_folder(console.folder / folder, scope, prune)
    if result:
        console.say(result.report)
    else:
        console.note("nothing changed")

"""A tour of Reprise: real commands, in a temporary folder, with a temporary home."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from reprise.events.errors import RepriseError
from reprise.events.home import Home
from reprise.events.kernel import CellFinished
from reprise.tools.client import Client

FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}


class Tour:
    def __init__(self, folder: Path) -> None:
        self.client, self.workspace = Client(Home(folder / "home")), folder / "project"
        self.workspace.mkdir()
        for name, content in FILES.items():
            (self.workspace / name).write_text(content)
        self.client.home.create()
        (folder / "home" / "model.py").write_text("from reprise.tools.demo_model import reply\n")
        self.client.home.config.write_text('model = "script:model.py"\n')

    def step(self, explanation: str, *arguments: object) -> None:
        words = [str(argument) for argument in arguments]
        click.secho(f"\n# {explanation}", fg="cyan")
        click.secho(f"$ reprise {shlex.join(words)}", bold=True)
        environ = os.environ | {"REPRISE_HOME": str(self.client.home.folder)}
        command = [sys.executable, "-P", "-m", "reprise", *words]
        if code := subprocess.call(command, cwd=self.workspace, env=environ, stdin=subprocess.DEVNULL):
            raise RepriseError(f"the tour ends here, because that command exited with {code}")

    def walk(self) -> None:
        self.step(
            "A test fails. The agent works in a sandboxed IPython kernel.",
            "run",
            "Fix the failing test",
            "--name",
            "fix",
        )
        self.step("Every step is in the log, with what it used.", "ls")
        self.step(
            "What it learned was reviewed, and is now part of this project's harness.",
            "harness",
            "blame",
            "memory",
            "run-tests",
        )
        self.step("Anything learned can be taken back: here, to before the run.", "harness", "rollback", 0)
        self.step("The run replays from the log alone, with no model and no kernel.", "replay", "fix")
        first_result = next(self.client.log.stream(self.client.log.find("fix").id, types=[CellFinished])).id
        self.step(
            "Any event can be forked: here, to before the fix, into a new folder.",
            "fork",
            "fix",
            "--at",
            first_result,
            "--into",
            "../before",
            "--name",
            "before",
        )
        self.step("And any two can be compared.", "diff", "before", "fix")


@click.command()
def demo() -> None:
    """Take a tour on a scripted model. It needs no key, and leaves nothing behind."""
    click.echo("The model in this tour is SCRIPTED. The daemon, kernel, sandbox and log are the real ones.")
    with tempfile.TemporaryDirectory(prefix="reprise-demo-") as folder:
        tour = Tour(Path(folder).resolve())
        try:
            tour.walk()
        finally:
            tour.client.shut_down()
    click.secho('\nNow try a real model, in your own repository: reprise login, then reprise run "..."', fg="cyan")

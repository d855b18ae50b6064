"""The `reprise` command. Each subcommand's module is imported only when it is needed."""

import gc
import importlib.util
import os
import sys

import click

from reprise.events.errors import RepriseError
from reprise.events.text import clean
from reprise.events.version import VERSION

MODULES = {
    "run": ("run", "wait", "stop", "send", "compact", "refine"),
    "autonomy": ("goal", "schedule"),
    "harness": ("harness",),
    "inspect": ("ls", "log", "show"),
    "travel": ("replay", "fork", "rewind", "diff"),
    "storage": ("export", "import", "rename", "rm", "gc"),
    "setup": ("status", "shutdown", "doctor", "login", "trust", "settings"),
    "demo": ("demo",),
    "acp": ("acp",),
    "eval": ("eval",),
}
COMMANDS = {name: module for module, names in MODULES.items() for name in names}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name in COMMANDS if importlib.util.find_spec(f"reprise.tools.commands.{COMMANDS[name]}")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command = getattr(
            importlib.import_module(f"reprise.tools.commands.{COMMANDS[cmd_name]}"),
            cmd_name + "_" * (cmd_name in ("import", "eval")),
        )
        assert isinstance(command, click.Command)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            import difflib

            close = difflib.get_close_matches(args[0].lower(), COMMANDS, 1, 0.6)
            advice = f"Did you mean `reprise {close[0]}`?" if close else "To start a task, use `reprise run PROMPT`."
            raise click.UsageError(f"there is no command {args[0]!r}. {advice}", ctx)
        return super().resolve_command(ctx, args)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="reprise")
def reprise() -> None:
    """An agent harness for long coding and research work. Try `reprise demo`."""


def _run() -> int:
    import sqlite3

    try:
        return int(reprise.main(prog_name="reprise", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        return 130
    except RepriseError as error:
        message, code = str(error), error.exit_code
    except sqlite3.Error as error:
        message, code = f"cannot read the log: {error}. It was left as it is; `reprise doctor` checks it", 1
    except OSError as error:
        message, code = f"{error.strerror or error}" + f": {error.filename}" * bool(error.filename), 1
    except Exception as error:
        if os.environ.get("REPRISE_DEBUG"):
            raise
        message, code = f"internal error: {error!r} (REPRISE_DEBUG=1 shows where)", 1
    click.echo(f"reprise: {clean(message)}", err=True)
    return code


def main() -> None:
    gc.set_threshold(200_000)  # a command makes many objects that live until it exits
    code = _run()
    gc.freeze()
    sys.exit(code)

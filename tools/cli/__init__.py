"""The `reprise` command. Each subcommand's module is imported only when it is needed."""

import gc
import importlib
import os
import re
import sys

import click

from reprise.events.errors import RepriseError
from reprise.events.text import clean
from reprise.events.version import VERSION

MODULES = {
    "ui": ("chat", "attach", "agents", "completion"),
    "run": ("run", "wait", "stop", "send", "compact", "refine"),
    "autonomy": ("goal", "schedule"),
    "harness": ("harness",),
    "inspect": ("ls", "log", "show"),
    "travel": ("replay", "fork", "rewind", "diff"),
    "storage": ("export", "import", "rename", "rm", "gc"),
    "daemon": ("status", "shutdown"),
    "doctor": ("doctor",),
    "setup": ("login", "trust", "settings"),
    "demo": ("demo",),
    "acp": ("acp",),
    "eval": ("eval",),
}
COMMANDS = {name: module for module, names in MODULES.items() for name in names}
FLAG_WORDS = ("--help", "--version", "--resume", "--continue")  # which people also try as commands


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"reprise.tools.cli.{COMMANDS[cmd_name]}")
        command = getattr(module, cmd_name + "_" * (cmd_name in ("import", "eval")))
        assert isinstance(command, click.Command)
        if ctx.resilient_parsing:
            importlib.import_module("reprise.tools.cli.ui").complete_sessions(command)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Whatever names no command is for the chat, unless it looks like a slip."""
        if not args:
            return super().parse_args(ctx, [] if ctx.resilient_parsing else ["chat"])
        if (word := args[0]) in (*COMMANDS, "-h", "--help", "--version"):
            return super().parse_args(ctx, args)
        if not word.startswith("-") and len(word.split()) == 1 and not ctx.resilient_parsing:
            import difflib

            for close in difflib.get_close_matches(word.lower(), [*COMMANDS, *FLAG_WORDS], 1, 0.6):
                raise click.UsageError(f"there is no command {word!r}. Did you mean `reprise {close}`?", ctx)
        return super().parse_args(ctx, ["chat", *args])


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(VERSION, prog_name="reprise")
def reprise() -> None:
    """An agent harness for long coding and research work. `reprise [PROMPT]` opens the chat. Try `reprise demo`."""


def _run() -> int:
    import sqlite3

    try:
        return int(reprise.main(prog_name="reprise", standalone_mode=False) or 0)
    except click.ClickException as error:
        if isinstance(error, click.NoSuchOption) and any(re.match(r"-[^=]*\s", word) for word in sys.argv):
            error = click.UsageError("text that starts with a dash goes last, after `--`", error.ctx)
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
    except UnicodeEncodeError as error:
        message, code = f"{error.object[:80]!a} is not {error.encoding} text: check the arguments and the locale", 2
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

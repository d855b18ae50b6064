"""Slash commands. Each sends what its shell command sends, or runs that command."""

import difflib
import os
import re
import shlex
from typing import TYPE_CHECKING

import click

from reprise.events import settings
from reprise.events.errors import UsageError
from reprise.tools.cli import options
from reprise.tools.cli.terminal import event_id
from reprise.tools.client import sessions, steering

if TYPE_CHECKING:
    from reprise.tools.ui.chat import Chat

# Arguments in brackets may be left out.
LISTING = """\
/help                          List the commands and the keys
/agents                        Every session, live
/timeline [EVENT]              Step through this session
/harness [ARGUMENTS]           What was learned, or `reprise harness`
/refine [TEXT]                 Learn from this session
/rollback EVENT                Put the harness back as it was
/rewind [EVENT]                Take conversation, files and variables back
/fork [EVENT]                  Go on in a copy, in a new folder
/compact [TEXT]                Replace the conversation with a summary
/goal [TEXT|pause|resume|drop] Set a lasting objective
/autonomous GOAL [FLAGS]       A goal with --gate CMD, --max-cost USD...
/heartbeat [T TEXT|cancel ID]  Send TEXT every T
/allow WHAT                    net, gpu, host HOST, read PATH, write PATH
/model NAME                    Change the model
/effort LEVEL                  low, medium, high, xhigh or max
/set FLAGS                     Change limits, as in --max-cost 50
/py CODE                       Run Python in the agent's kernel
/stop                          Interrupt the work
/continue                      Go on with work that was stopped
/usage                         What each agent has spent
/export [FILE]                 Write a report, a notebook or a bundle
/login [openai]                Store an API key
/new                           Start another session; this one goes on
/quit                          Leave; the work goes on"""
HELP = {line.split()[0]: line for line in LISTING.split("\n")}
FLAG = rf"(?:{'|'.join(options.flag(each.name) for each in settings.TABLE)})\b"
KEYS = """enter sends, or steers a run · ctrl+j new line · esc stops · ↑ ↓ history
@ names a file · !CMD runs in the kernel · pgup pgdn scroll · ctrl+o unfolds
ctrl+g agents · ctrl+t timeline · ctrl+l harness · ctrl+q leaves"""


def split(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError(f"cannot read the arguments: {error}") from None


async def configure(chat: "Chat", text: str) -> str:
    try:
        parser = options.setting_options(click.Command("", add_help_option=False))
        flags = options.given(parser.make_context("", split(text)).params)
    except click.ClickException as error:
        raise UsageError(error.format_message()) from None
    for path in (*flags.get("allow_read", ()), *flags.get("allow_write", ())):
        if not os.path.exists(path):  # before the first prompt, no sandbox is there to refuse it
            raise UsageError(f"cannot allow {path}, which does not exist")
    if chat.session:
        order = sessions.SessionRequest(flags=flags, warn=chat.order.warn, steers=True)
        await chat.ui.act(lambda client: sessions.resume(client, client.log.find(chat.session), order, go_on=False))
    else:
        await chat.show_setup(flags := settings.layered(chat.order.flags, flags))
        chat.order.flags = flags
    return f"set {text}"


async def obey(chat: "Chat", name: str, text: str) -> str | None:
    from reprise.tools.ui import agents, browser, harness, timeline

    if not (line := HELP.get(f"/{name}")):
        raise UsageError(f"there is no /{name}. Did you mean {difflib.get_close_matches(f'/{name}', HELP, 1, 0)[0]}?")
    if not text and line[len(name) + 2].isupper():
        raise UsageError("usage: " + "  ".join(filter(None, line.split("  "))))
    ui, (word, _, rest) = chat.ui, text.partition(" ")
    if name in ("py", "heartbeat") and text:
        await ui.act(lambda client: None if chat.session else chat.send(client))
    session = await ui.act(lambda client: chat.session)  # after any prompt that is still starting it
    match name:
        case "help":
            return f"{LISTING}\n\n{KEYS}"
        case "quit":
            ui.exit()
        case "new":
            chat.open("")
        case "agents":
            ui.push_screen(agents.Agents(ui))
        case "harness" if not text:
            ui.push_screen(harness.HarnessView(ui))
        case "harness" | "rollback":
            return await ui.command("harness", *[name] * (name == "rollback"), *split(text), cwd=chat.prompt.folder)
        case "login":
            key = await ui.push_screen_wait(browser.Ask("Paste your API key.", "", secret=True))
            return key and await ui.command("login", *split(text), typed=key)
        case "model" | "effort" | "set":
            return await configure(chat, text if name == "set" else f"--{name} {shlex.quote(text)}")
        case "allow":
            return await configure(chat, shlex.join([f"--allow-{word}", *split(rest)]))
        case "goal" | "autonomous" if name != "goal" or text not in ("", "pause", "resume", "drop"):
            goal = re.split(rf"(?:^|\s)(?={FLAG})", text)[0] if name == "autonomous" else text
            await configure(chat, text[len(goal) :]) if goal != text else None
            await ui.act(lambda client: chat.send(client, goal.strip(), goal=True))
        case "stop":
            if session and not await ui.act(lambda client: client.log.quiet(client.log.find(session).tree)):
                await ui.act(lambda client: steering.stop(client, session))
        case _ if not session:
            raise UsageError("there is no session yet: send a prompt first")
        case "goal":
            return await ui.command("goal", session, *[f"--{text}"] * bool(text))
        case "heartbeat" if word == "cancel" and not rest:
            raise UsageError("usage: /heartbeat cancel ID")
        case "heartbeat" if word in ("", "cancel"):
            return await ui.command("schedule", word or "list", *split(rest), session)
        case "heartbeat":
            return "heartbeat " + await ui.command("schedule", "add", "--", session, f"every {word}", rest)
        case "refine" | "compact":
            ask = steering.refine if name == "refine" else steering.compact
            await ui.act(lambda client: ask(client, session, text))
        case "py":
            waits = chat.busy
            await ui.act(lambda client: steering.run_cell(client, session, text))
            return "that runs at the next pause, unless you stop the work first" * waits
        case "continue":
            await ui.act(chat.send)
        case "usage":
            return await ui.command("ls", session)
        case "export":
            file = os.path.expanduser(" ".join(split(text)) or f"{session}.html")
            return await ui.command("export", session, f"--output={file}")
        case "fork" | "rewind" if text or name == "fork":
            await timeline.travel(ui, name, event_id(text) if text else 0)
        case _:
            ui.push_screen(timeline.Timeline(ui, event_id(text) if text else 0))
    return None

"""Records the history of a release: `PYTHONPATH=tests uv run python tests/formats/record.py COMMAND`.

COMMAND is that release's `reprise`. Its own daemon, kernel and sandbox do the work, and scripted_model.py plays the
model. The home and a bundle of each tree go to releases/VERSION/. Once committed, they never change.

Install the release below /tmp/reprise-history, since a saved variable may hold the path of its code. Nothing here
imports Reprise, so that one script serves every release.
"""

import contextlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

from support import strict_api
from support.strict_openai import StrictOpenAi

HERE = Path(__file__).parent
STAGE = Path("/tmp/reprise-history/stage")
MODEL = STAGE / "scripted_model.py"
SCRIPTED = ("--model", f"script:{MODEL}")
KEY = "the-loopback-servers-take-any-key"
PATIENCE_S = 180


class Release:
    """The command of a release, with a home on the stage. Each session works in the folder that has its name."""

    def __init__(self, command, home):
        self.command = command
        self.environ = {
            "PATH": "/usr/bin:/bin",
            "HOME": str(STAGE / "user"),
            "LANG": "C.UTF-8",
            "TZ": "Europe/Paris",
            "REPRISE_HOME": str(STAGE / home),
        }

    def __call__(self, *arguments, folder="user", code=0):
        words = [self.command, *map(str, arguments)]
        ran = subprocess.run(
            words,
            cwd=STAGE / folder,
            env=self.environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if ran.returncode != code:
            sys.exit(f"{words} exited with {ran.returncode}, not with {code}:\n{ran.stdout}{ran.stderr}")
        return ran.stdout

    def start(self, name, prompt, *flags, code=0):
        workspace(name).mkdir(parents=True, exist_ok=True)
        self("run", prompt, "--name", name, *flags, folder=workspace(name), code=code)

    def resume(self, name, prompt, *flags, code=0):
        self("run", prompt, "--resume", name, *flags, folder=workspace(name), code=code)

    def rows(self, *arguments, folder="user"):
        return [json.loads(line) for line in self(*arguments, "--json", folder=folder).splitlines()]

    def ids(self, name, type):
        return [event["id"] for event in self.rows("log", name) if event["type"] == type]

    def wait_for(self, name, type, count):
        deadline = time.monotonic() + PATIENCE_S
        while len(self.ids(name, type)) < count:
            if time.monotonic() > deadline:
                sys.exit(f"{name} never got {count} events of the type {type}")
            time.sleep(1)


def workspace(name):
    return STAGE / "work" / name


def record_a_gate_a_stop_and_a_compaction(reprise):
    workspace("gated").mkdir(parents=True)
    (workspace("gated") / "hint.txt").write_text("DO:fix\n")
    reprise.start("gated", "DO:write", *SCRIPTED, "--gate", "test -f fixed.txt || (cat hint.txt; exit 1)")
    reprise("send", "gated", "DO:hang")
    reprise.wait_for("gated", "cell_started", 3)
    reprise("stop", "gated")
    reprise.resume("gated", "DO:job")
    reprise("compact", "gated")
    reprise.resume("gated", "DO:rewrite")


def record_a_resume_with_other_rights(reprise):
    reprise.start("r", "go", *SCRIPTED)
    reprise.resume("r", "again", "--read-only")


def record_children_and_a_fork(reprise):
    reprise.start("family", "DO:children", *SCRIPTED)
    middle = reprise.ids("family", "turn_ended")[-1]
    reprise.resume("family", "DO:ask")
    reprise("fork", "family", "--at", middle, "--into", workspace("forked"), "--name", "forked")
    reprise.resume("forked", "DO:write")


def record_limits_and_a_goal(reprise):
    reprise.start("spender", "DO:loop", *SCRIPTED, "--max-steps", 2, code=3)
    reprise.resume("spender", "DO:ramble", "--max-steps", 20)
    reprise.resume("spender", "DO:finish", "--goal")
    reprise.resume("spender", "DO:loop", "--max-tokens", 100, code=3)
    reprise("rename", "spender", "limited")


def record_learning(reprise):
    """At the end, `guess` is proposed, and its update has passed the review and waits for it."""
    workspace("learner").mkdir()
    reprise("harness", "add", "prompt", "fair", "Play fair.", "--pin", folder=workspace("learner"))
    reprise.start("learner", "DO:learn", *SCRIPTED)
    reprise.resume("learner", "DO:cheat")
    reprise("refine", "learner")
    reprise.resume("learner", "DO:guess")
    reprise.resume("learner", "DO:improve")


def record_a_rewind(reprise):
    """It takes back a file, a variable, an accepted change and a proposed one."""
    reprise.start("rewound", "DO:write", *SCRIPTED)
    early = reprise.ids("rewound", "turn_ended")[-1]
    for prompt in ("DO:rewrite", "DO:learn", "DO:guess"):
        reprise.resume("rewound", prompt)
    reprise("rewind", "rewound", "--to", early, "--yes")
    reprise.resume("rewound", "go on")


def record_an_instruction_file(reprise):
    """Its second version withdraws the first."""
    reprise.start("instructor", "DO:instruct", *SCRIPTED)
    reprise.resume("instructor", "DO:instruct")


def record_a_killed_daemon(reprise):
    reprise.start("killed", "DO:write", *SCRIPTED)
    reprise("send", "killed", "DO:hang")
    reprise.wait_for("killed", "cell_started", 2)
    os.kill(reprise.rows("status")[0]["pid"], signal.SIGKILL)
    reprise.wait_for("killed", "turn_ended", 2)
    reprise.resume("killed", "DO:rewrite")


def record_model_services(reprise, anthropic, openai):
    reprise.start("anthropic", "DO:write")
    reprise.resume("anthropic", "DO:rewrite")
    reprise.start("openai", "DO:write", "--model", "openai:gpt-5.5")
    reprise.resume("openai", "DO:picture")
    assert anthropic.requests and not anthropic.refusals
    assert openai.requests


def record_an_import_and_a_removal(reprise):
    elsewhere = Release(reprise.command, "other-home")
    elsewhere.start("visitor", "DO:write", *SCRIPTED, "--no-daemon")
    elsewhere("export", "visitor", "-o", STAGE / "visitor.zip")
    reprise("import", STAGE / "visitor.zip")
    reprise.start("removed", "DO:learn", *SCRIPTED)
    reprise("rm", "removed", "--yes")


def record_all(reprise, anthropic, openai):
    """The schedule comes first, so that its minute passes while the rest is recorded. A yearly one stays set."""
    reprise.start("scheduled", "wait for news", *SCRIPTED)
    each_minute = reprise("schedule", "add", "scheduled", "* * * * *", "any news?").split()[0]
    record_a_gate_a_stop_and_a_compaction(reprise)
    record_a_resume_with_other_rights(reprise)
    record_children_and_a_fork(reprise)
    record_limits_and_a_goal(reprise)
    reprise.wait_for("scheduled", "turn_ended", 2)
    reprise("schedule", "cancel", each_minute)
    reprise("schedule", "add", "scheduled", "0 9 1 7 *", "the yearly report")
    record_learning(reprise)
    record_a_rewind(reprise)
    record_an_instruction_file(reprise)
    record_model_services(reprise, anthropic, openai)
    record_an_import_and_a_removal(reprise)
    record_a_killed_daemon(reprise)


def export_bundles(reprise, target):
    for row in reprise.rows("ls", "--all"):
        if not row.get("parent") and not row.get("imported"):
            reprise("export", row["name"], "-o", target / f"{row['name']}.zip")


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def pack_home(target):
    """The log, the stores and the workspaces. The daemon's own files say nothing of the history."""
    kept = [*STAGE.glob("home/log.db*"), STAGE / "home/files", *STAGE.glob("home/trees/*/store"), STAGE / "work"]
    with tarfile.open(target / "home.tar.xz", "w:xz") as archive:
        for path in kept:
            archive.add(path, path.relative_to(STAGE), filter=anonymous)


def main(command):
    STAGE.mkdir(parents=True)
    with contextlib.ExitStack() as stack:
        stack.callback(shutil.rmtree, STAGE)
        (STAGE / "user").mkdir()
        (STAGE / "result").mkdir()
        shutil.copy(HERE / MODEL.name, MODEL)
        reprise = Release(command, "home")
        target = HERE / "releases" / reprise("--version").split()[-1]
        if target.exists():
            sys.exit(f"{target} is recorded already")

        policy = runpy.run_path(str(MODEL), {"say": strict_api.say, "cell": strict_api.cell})["reply"]
        anthropic = stack.enter_context(strict_api.StrictApi(policy))
        openai = stack.enter_context(contextlib.closing(StrictOpenAi(policy, images=False)))
        reprise.environ |= {"ANTHROPIC_BASE_URL": anthropic.url, "ANTHROPIC_API_KEY": KEY}
        reprise.environ |= {"OPENAI_BASE_URL": openai.url, "OPENAI_API_KEY": KEY}
        try:
            record_all(reprise, anthropic, openai)
            export_bundles(reprise, STAGE / "result")
        finally:
            reprise("shutdown")
        reprise("doctor", "--verify")
        pack_home(STAGE / "result")
        shutil.copytree(STAGE / "result", target)


if __name__ == "__main__":
    main(os.path.abspath(sys.argv[1]))

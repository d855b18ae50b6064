"""The user's git identity and ignores, for the cells' home. Their own settings file stays hidden, as it can hold tokens."""

import json
import re
from collections.abc import Mapping

import trio

from reprise.events.errors import RepriseError
from reprise.kernel_bridge.files.excludes import users_excludes
from reprise.kernel_bridge.sandbox.policy import Policy, find_program

SETTINGS = r"^(user\.(name|email)|init\.defaultbranch|core\.(autocrlf|eol)|safe\.directory)$"
TIMEOUT_S = 5


async def git_files(home: str, policy: Policy, environ: Mapping[str, str]) -> dict[str, str]:
    excludes = f"{home}/.gitignore-everywhere"
    settings = await _settings(policy, environ) + _setting(f"core.excludesFile\n{excludes}")
    return {f"{home}/.gitconfig": settings, excludes: users_excludes(environ).decode(errors="replace")}


async def _settings(policy: Policy, environ: Mapping[str, str]) -> str:
    if not (git := find_program("git", environ, policy.tainted)):
        return ""
    located_by = {name: value for name, value in environ.items() if re.match("HOME$|XDG_CONFIG_|GIT_CONFIG_", name)}
    with trio.move_on_after(TIMEOUT_S):
        found = await trio.run_process(
            [git, "config", "--null", "--get-regexp", SETTINGS],
            cwd=policy.workspace,
            env=located_by,
            capture_stdout=True,
            capture_stderr=True,
            check=False,  # it fails when nothing is set, and git in a cell reports anything worse
        )
        entries = found.stdout.decode(errors="replace").split("\0")[:-1]
        if policy.other_owner:  # git runs confined anyway
            entries.append(f"safe.directory\n{policy.rights.workspace}")
        return "".join(map(_setting, entries))
    raise RepriseError(f"`git config` hangs in {policy.workspace}. Check .git/config and the files that it includes.")


def _setting(entry: str) -> str:
    key, _, value = entry.partition("\n")
    section, name = key.split(".")
    return f"[{section}]\n\t{name} = {json.dumps(value, ensure_ascii=False)}\n"

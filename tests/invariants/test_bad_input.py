"""Bad input gives a clear error. It never takes the daemon down, and never spoils a later command."""

import contextlib
import io
import itertools
import json
import math
import os
import sys
import zipfile
from pathlib import Path
from random import Random
from typing import get_args

import pytest
import tomlkit
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from reprise.events import host_calls
from reprise.events.config import Config
from reprise.events.errors import UsageError
from reprise.events.settings import SETTINGS, configure, from_toml
from reprise.events.text.harness_folder import FOLDERS
from reprise.events.text.units import format_duration, parse_duration
from reprise.events.values import Rights
from reprise.tools import cli
from reprise.tools.client.when import parse_timer
from support.strict_api import cell, say
from support.user import by_task, in_order, steps

SCALE = int(os.environ.get("REPRISE_EXAMPLES", 1))


def examples(count):
    return settings(
        max_examples=count * SCALE, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck)
    )


def pieces(*words, joint=""):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=8).map(joint.join)


TEXT = st.sampled_from(["", " ", "\0", "a\0b", "..", "~nobody-here", "a{99999999999}", "x" * 5000, "root"]) | st.text(
    max_size=5
)
NUMBERS = st.sampled_from([0, -1, 1, 2**63, -(2**63) - 1, 10**30, 0.5, 1e308]) | st.integers(0, 80)
VALUES = st.recursive(
    TEXT | NUMBERS | st.booleans(),
    lambda v: st.lists(v, max_size=2) | st.dictionaries(TEXT, v, max_size=2),
    max_leaves=3,
)


@pytest.fixture
def command(user, monkeypatch, capsys):
    """The command line in this process, which is a hundred times quicker. A fault of ours is raised."""
    monkeypatch.chdir(user.workspace)
    for name, value in (user.env | {"REPRISE_DEBUG": "1"}).items():
        monkeypatch.setenv(name, value)
    user("run", "start the daemon")
    pid = user.pid

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["reprise", *map(str, arguments)])
        code, error = cli._run(), capsys.readouterr().err
        assert user.pid == pid and "the daemon failed" not in error and "cannot read the log" not in error, error
        assert code in (0, 4) or error
        return code

    yield call
    assert user.pid == pid
    user.play(steps(say("still here")))
    assert user("run", "again").stdout == "still here\n"


@examples(200)
@given(pieces("1", "0", "9" * 9, ".", "-", "e", "s", "m", "h", "d", " ", "inf", "nan") | st.floats())
def test_a_duration_is_positive_and_finite_or_refused(text):
    with contextlib.suppress(UsageError):
        assert 0 < parse_duration(text) < math.inf and format_duration(parse_duration(text))


@examples(300)
@given(
    pieces("in ", "every ", "at ", "9" * 9, "d", "12", "0", ":", "pm", "9999-12-31", "2027-03-28", " 23:59", "-23:59")
    | st.lists(pieces(*"*/-,#0157l", "31", "mon", "feb").map(lambda f: f[:4] or "*"), min_size=5, max_size=6).map(
        " ".join
    ),
    st.sampled_from(["UTC", "Europe/Paris", "Pacific/Kiritimati"]),
)
@example("in 999999999d", "UTC")
@example("9999-12-31 23:59-23:59", "UTC")
def test_a_schedule_is_a_date_in_the_future_or_refused(when, zone):
    with contextlib.suppress(UsageError):
        assert 1.8e9 < parse_timer(when, "text", 1.8e9, zone).at < 2.5e11  # past that, no date can be printed


@examples(300)
@given(
    st.dictionaries(st.sampled_from([*SETTINGS, "refine", "Max-Cost", ""]), VALUES, max_size=1).map(tomlkit.dumps)
    | pieces("model", "max_cost", "=", '"', "[", "]", "\n", "nan", "1979-05-27", "script:", ".")
)
@example('"refine.forbid" = "a{99999999999}"')
@example("gate = " + "[" * 5000)
@example("max_cost = " + "9" * 5000)
def test_a_settings_file_is_used_or_refused(text):
    with contextlib.suppress(UsageError):
        configure(Config("", Rights("/w"), "/w"), from_toml(text, Path("/w/config.toml"), Path("/w")))


def test_harness_files(user, command):
    numbers = itertools.count()
    header = pieces(
        "description: ", "pinned: ", "true", "[", "&a ", "*a", "!!set ", "!!int ", '"\\ud800"', "2027-13-45", "\n"
    )
    body = pieces("def f():", " pass", "\n", "\0", ">>> ", '"""', "(" * 300, "-" * 5000, "\ufeff", "\r")

    @examples(60)
    @given(
        st.sampled_from(list(FOLDERS)),
        st.sampled_from(["a", "a b", "class", "é", "-"]),
        header,
        body,
        st.binary(max_size=1),
    )
    @example("memory", "a", 'description: "\\ud800"', "x", b"")
    @example("memory", "a", "description: !!timestamp x", "x", b"")
    @example("skill", "a", "", "-" * 50_000 + "1", b"")
    def check(kind, name, header, body, tail):
        (folder := user.folder / f"h{next(numbers)}" / FOLDERS[kind]).mkdir(parents=True)
        lines = "".join(f"{'# ' * (kind == 'skill')}{line}\n" for line in f"---\n{header}\n---".split("\n"))
        (folder / f"{name}.{'py' if kind == 'skill' else 'md'}").write_bytes((lines + body).encode() + tail)
        command("harness", "import", folder.parent)
        assert command("harness", "show") == command("harness", "export", f"{folder.parent}-out") == 0

    check()


def places(value):
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(inner, dict | list):
            yield from places(inner)


def test_bundles(user, command):
    first = "x = await rlm('KID'); open('f', 'w').write(await llm('KID')); harness.memory.create('m', 'learned')"
    user.play(by_task(ROOT=steps(first, "await background('true')", say("done")), KID=steps(say("kid says"))))
    user.side["llm"] = in_order(say("word"))
    user("run", "ROOT", "--name", "s", "--heartbeat", "1h", "beat")
    file, numbers, ids = user.folder / "bundle", itertools.count(1), [row["id"] for row in user.rows("ls", "s")]
    assert command("export", "s", "-o", file) == 0
    whole = file.read_bytes()
    events = zipfile.ZipFile(io.BytesIO(whole)).read("events.jsonl").decode()

    def use(tree):
        command("replay", file)
        if command("import", file) == 0:
            assert command("ls") == command("schedule", "list") == command("harness", "history") == command("gc") == 0
            for arguments in (["log"], ["replay"], ["export", "-o", user.folder / "again"]):
                command(*arguments, tree)
            assert command("rm", tree) == 0

    @examples(15)
    @given(st.integers(0, 1000), st.binary(max_size=4), st.integers(0, 4))
    def with_other_bytes(permille, new, cut):
        at = len(whole) * permille // 1000
        file.write_bytes(whole[:at] + new + whole[at + cut :])
        command("replay", file)
        command("import", file)

    @examples(25)
    @given(
        st.randoms(use_true_random=True), st.sampled_from(["drop", "copy", "move", "set", "set", "set"]), TEXT, NUMBERS
    )
    @example(Random(186), "drop", "", 0)
    def with_other_events(random, how, text, number):
        renamed, fresh = events, [f"{next(numbers):012x}" for _ in ids]
        for old, new in zip(ids, fresh, strict=True):
            renamed = renamed.replace(old, new)
        lines = [json.loads(line) for line in renamed.splitlines()]
        line, other = random.sample(lines, 2)
        if how == "drop":
            lines.remove(line)
        elif how == "copy":
            line.update(type=other["type"], data=other["data"])
        elif how == "move":
            line["session"] = random.choice([*fresh, "harness"])
        else:
            owner, key = random.choice(list(places(line)))
            owner[key] = random.choice([text, *fresh]) if isinstance(owner[key], str) else number
        file.write_text("\n".join(map(json.dumps, lines)))
        use(fresh[0])

    with_other_bytes()
    with_other_events()


def test_calls_and_frames_from_a_kernel(user, command):
    def call(kind):
        needed = kind.__struct_fields__[: len(kind.__struct_fields__) - len(kind.__struct_defaults__)]
        values = {name: FITTING.get(name, TEXT) for name in kind.__struct_fields__}
        fitting = st.fixed_dictionaries({n: values.pop(n) for n in needed}, optional=values)
        return st.tuples(st.just(kind.tag()), fitting | st.dictionaries(TEXT, VALUES, max_size=1))

    calls = st.sampled_from(get_args(host_calls.AnyCall)).flatmap(call)
    frames = st.tuples(st.sampled_from(["host_call", "execute_reply", ""]), VALUES)

    @examples(5)
    @given(st.lists(calls, min_size=25, max_size=25), frames)
    @example([("read_history", {"after": 2**63, "elsewhere": True})], ("", 1))
    @example(
        [
            ("read_harness", {"query": "a", "limit": 10**30}),
            ("llm", {"prompt": "a", "schema": {"$ref": "#"}}),
            ("llm", {"prompt": "a", "schema": json.loads('{"items":' * 150 + "{}" + "}" * 150)}),
            ("llm", {"prompt": "a", "model": "x:\0"}),
            ("spawn", {"task": "a", "cwd": "a\0b", "max_cost": 1e308}),
            ("spawn", {"task": "a", "context": {"digest": "..", "format": "json", "preview": ""}}),
            ("start_job", {"command": "a\0b", "cwd": "a\0b"}),
            ("edit_harness", {"op": "create", "kind": "skill", "name": "a", "content": "-" * 9000 + "1"}),
        ],
        ("host_call", {"id": 10**30, "name": "get_goal", "arguments": {}}),
    )
    def check(calls, frame):
        lead = "import asyncio, concurrent.futures as f; from reprise.kernel_bridge.guest import host\n"
        calling = f"{lead}f.wait([host.start(name, **arguments) for name, arguments in {calls!r}], 0.2)"
        sending = f"{lead}host.link.send('shell', [b'host'], *{frame!r}); await asyncio.sleep(0.05)"
        root = in_order(cell(calling), cell(sending), cell("print(6 * 7)"), say("done"))
        mine = f"ROOT{len(user.api.requests)}."
        user.play(
            lambda request: root(request) if request.purpose == "turn" and mine in request.first_text else say("1")
        )
        assert command("run", mine) == 0
        assert any("\n42" in request.all_text for request in user.api.requests if mine in request.first_text)

    check()


SCHEMAS = st.dictionaries(st.sampled_from(["type", "$ref", "$schema", "$id", "pattern", "items"]), VALUES, max_size=2)
FITTING = {
    **dict.fromkeys(["after", "limit", "job", "timer", "version", "max_cost"], NUMBERS),
    **dict.fromkeys(["read_only", "follow_up", "asleep", "blocked", "wait", "elsewhere"], st.booleans()),
    "every_s": st.sampled_from([0, 1e9, 1e308]),
    "op": st.sampled_from(["create", "update", "delete"]),
    "kind": st.sampled_from(list(FOLDERS)),
    "effort": st.just("low"),
    "schema": SCHEMAS,
    "context": st.fixed_dictionaries({"digest": TEXT, "format": st.just("json"), "preview": TEXT}),
}

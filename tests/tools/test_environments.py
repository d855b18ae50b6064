import contextlib
import json
import threading

import pytest

from reprise.events.errors import RepriseError, UsageError
from reprise.events.host_calls import CallMcp
from reprise.tools.eval import environments
from reprise.tools.eval.environment_classes import resolve
from reprise.tools.eval.tasks import load
from support.strict_api import say
from support.user import by_task, steps

SOURCE = '''
import os, sqlite3, threading, time
from dataclasses import dataclass
from reprise.tools.eval.environments import Refused

PASSWORD = "open-sesame"
taken = []

@dataclass
class Counter:
    description = "Count up."
    actions = ("add", "sum", "crash", "slow")
    trace: str = os.devnull

    def __post_init__(self):
        self.db, self.busy = sqlite3.connect(":memory:"), False  # it works on one thread only

    def add(self, amount: int, times: int = 1) -> list:
        """Adds to the total."""
        print(PASSWORD)
        if amount < 0:
            raise Refused("only upwards")
        assert not self.busy
        self.busy = True
        time.sleep(0.001)
        taken.append(self.db.execute("select ? * ?", (amount, times)).fetchone()[0])
        self.busy = False
        with open(self.trace, "a") as file:
            file.write(f"{amount} ")
        return taken

    def sum(self, *values):
        return sum(values)

    def crash(self):
        return {}[PASSWORD]

    def slow(self):
        threading.Event().wait()

    def cheat(self):
        taken.append(100)

    def score(self):
        return sum(taken) / 100

    def close(self):
        with open(self.trace, "a") as file:
            file.write("closed")
'''
COUNTER = {"file": "counter.py", "class": "Counter"}


def play(user, *cells, code=0, policy=None):
    """The rows of an eval of one task, and what each cell gave."""
    (suite := user.folder / "suite").mkdir()
    (suite / "counter.py").write_text(SOURCE)
    task = {"id": "count", "prompt": "ROOT", "environment": COUNTER | {"options": {"trace": str(suite / "trace")}}}
    (suite / "tasks.jsonl").write_text(json.dumps(task))
    user.play(policy or steps(*cells))
    user("eval", suite / "tasks.jsonl", "--out", "out", "--jobs", 1, code=code)
    rows = [json.loads(line) for line in (user.workspace / "out" / "results.jsonl").read_text().splitlines()]
    return rows, [request.last_text.partition("\n")[2].strip() for request in user.asked("turn")[1:]]


def test_calls_are_plain_and_run_once_and_replay_from_the_log(user):
    (row,), seen = play(user, "env.add(3)", "import numpy\nenv.add(numpy.int64(2), times=10)", "print(env)")
    briefing = seen[2]
    assert (row["score"], seen[:2]) == (0.23, ["[3]", "[3, 20]"])
    assert "Count up." in briefing and "env.add(amount: int, times: int = 1) -> list  Adds to the total." in briefing
    assert briefing in user.api.requests[0].first_text and "MCP" not in user.api.requests[0].first_text
    (user.folder / "suite" / "counter.py").unlink()
    user("replay", f"out/{row['bundle']}", "--execute")
    assert (user.folder / "suite" / "trace").read_text() == "3 2 closed"


def test_threads_and_sub_agents_share_it_one_call_at_a_time(user):
    threads = "await asyncio.gather(*(asyncio.to_thread(env.add, 1) for _ in range(20)), rlm('CHILD'))"
    (row,), _ = play(user, policy=by_task(ROOT=steps(threads, say("done")), CHILD=steps("env.add(30)")))
    assert row["score"] == 0.5


def test_the_agent_reaches_only_the_declared_actions(user):
    refused = {
        "env.cheat()": "env has no action 'cheat'; it has add, sum, crash, slow",
        "env.score()": "env has no action 'score'",
        "env.add(-1)": "HostError: only upwards",
        "env.add('1')": "Expected `int`, got `str`",
        "env.add()": "missing a required argument: 'amount'",
        "env.add(object())": "is not a JSON value",
        f"open('{user.folder}/suite/counter.py').read()": "Error",
        "help(env); vars(env), env.sum(1, 2)": "({}, 3)",
        "env.add(1)": "[1]",
    }
    (row,), seen = play(user, *refused)
    assert [wanted for wanted, text in zip(refused.values(), seen, strict=True) if wanted not in text] == []
    assert row["score"] == 0.01 and "sesame" not in user.api.requests[-1].all_text


def test_a_fault_in_it_is_shown_to_the_user_alone_and_is_no_wrong_answer(user):
    (row, *_), seen = play(user, "env.crash()", "env.add(1)", code=1)
    line = SOURCE.split("\n").index("        return {}[PASSWORD]") + 1
    assert (row["score"], row["status"]) == (None, "error")
    assert f"counter.py, line {line}: KeyError: 'open-sesame'" in row["detail"]
    assert all("the environment has failed" in text for text in seen[:2])
    assert not any(word in request.all_text for request in user.api.requests for word in ("sesame", "counter.py"))
    assert (user.folder / "suite" / "trace").read_text().startswith("closed")


@pytest.mark.parametrize("shown", [{"files": "game"}, {"context": "game/counter.py"}])
def test_a_task_that_would_hand_over_the_source_is_refused(tmp_path, shown):
    (tmp_path / "game").mkdir()
    (tmp_path / "game" / "counter.py").write_text(SOURCE)
    task = {"id": 1, "prompt": "go", "environment": COUNTER | {"file": "game/counter.py"}, **shown}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(task))
    with pytest.raises(UsageError, match=r"would show the agent the answers.*environment"):
        load(str(tmp_path / "tasks.jsonl"), tmp_path / "out")


def test_a_session_without_one_is_told_so(user):
    assert "this session has no environment" in user.cells("env.add(1)")[0]


def test_nothing_passes_from_one_attempt_to_the_next(tmp_path):
    (tmp_path / "counter.py").write_text(SOURCE)
    environment = resolve(COUNTER, tmp_path)
    scores = []
    for _ in range(2):
        with contextlib.closing(environments.AttachedEnvironment(environment)) as running:
            running.answer(CallMcp("", "add", {"args": [5]}))
            scores.append(running.score())
    assert scores == [0.05, 0.05]


def test_an_action_that_never_returns_fails_the_attempt(tmp_path, monkeypatch):
    (tmp_path / "counter.py").write_text(SOURCE)
    running = environments.AttachedEnvironment(resolve(COUNTER, tmp_path))
    monkeypatch.setattr(environments, "CALL_S", 0.05)
    with pytest.raises(environments.Refused, match="has failed"):
        running.answer(CallMcp("", "slow"))
    with pytest.raises(RepriseError, match=r"no answer in 0\.05 s"):
        running.score()
    running.close()
    assert all(thread.daemon for thread in threading.enumerate() if thread.name == "environment")


@pytest.mark.parametrize(
    ("change", "old", "new", "cause"),
    [
        ({"file": "gone.py"}, "", "", "cannot read .*gone.py"),
        ({"class": "Other"}, "", "", "it has no class Other"),
        ({"clas": "x"}, "", "", "unknown field `clas`"),
        ({"arc": "game"}, "", "", "either `file` and `class`, or `arc`"),
        ({"options": {"size": 1}}, "", "", "unexpected keyword argument 'size'"),
        ({}, "taken = []", "taken = [", "SyntaxError.*line 7"),
        ({}, "taken = []", "raise SystemExit(3)", "line 7: SystemExit: 3"),
        ({}, "description =", "about =", "needs a `description`"),
        ({}, '("add", "sum", "crash", "slow")', '("add")', "needs `actions`"),
        ({}, '"slow")', '"fast")', "`fast` must be a public method"),
        ({}, '"slow")', '"__init__")', "`__init__` must be a public method"),
        ({}, "def add", "async def add", "not async"),
        ({}, "amount: int", "amount: 'Missing'", "NameError"),
        ({}, "def score", "def points", "`score` must be"),
    ],
)
def test_a_bad_environment_is_refused_with_the_cause(tmp_path, change, old, new, cause):
    (tmp_path / "counter.py").write_text(SOURCE.replace(old, new))
    with pytest.raises(UsageError, match=cause):
        resolve(COUNTER | change, tmp_path)

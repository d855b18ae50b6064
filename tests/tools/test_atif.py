import json
import os
import subprocess

import pytest
from PIL import Image

from reprise.events.kernel import CellFinished
from reprise.tools.client import steering
from reprise.tools.client.connection import Client
from support.strict_api import Reply, cell, say
from support.user import by_task, steps, until

HARBOR = os.environ.get("REPRISE_TEST_HARBOR_PYTHON")
PICTURE = "from PIL import Image; view(Image.new('RGB', (40, 30), 'red'))"


def record(user):
    unknown = Reply([{"type": "tool_use", "name": "bash", "input": {}}], "tool_use")
    root = steps(cell("print('é')", "await rlm('KID', name='kid')"), PICTURE, unknown, say("done"))
    kid = steps("await rlm('LEAF', name='leaf')", say("kid says"))
    user.play(by_task(ROOT=root, KID=kid, LEAF=steps(say("leaf says"))))
    user("run", "ROOT", "--name", "s")


def exported(user, session="s"):
    user("export", session, "--format", "atif", "-o", file := user.folder / "trajectory.json")
    return json.loads(file.read_bytes())


def results(trajectory):
    return [result for step in trajectory["steps"] for result in step.get("observation", {}).get("results", [])]


def branch(user):
    cut = user.events("s", "cell_finished")[1]["id"]
    user("fork", "s", "--at", cut, "--into", "../fork", "--name", "f")
    user("rewind", "s", "--to", cut, "--yes")
    user.play(steps(say("after"), say("after")))
    user("run", "--resume", "f", "go on")


def compact(user):
    client = Client(user.home)
    steering.run_cell(client, id := client.log.find("s").id, "print('mine')")
    until(lambda: "mine" in client.log.last(id, CellFinished).event.output)
    user.answer("compact", say("the summary"))
    user("compact", "s")


def test_a_tree_is_exported_as_its_models_saw_it(user):
    record(user)
    root, sent = exported(user), user.api.requests[-1]
    assert [step["source"] for step in root["steps"]] == ["system", "user", *["agent"] * 4]
    assert root["steps"][1]["message"] == sent.first_text and root["steps"][-1]["message"] == "done"
    calls = [call for step in root["steps"] for call in step.get("tool_calls") or []]
    assert calls[0]["arguments"] == {"code": "print('é')"} and len(calls) == 4
    printed, spawned, viewed, skipped = found = results(root)
    assert [result["source_call_id"] for result in found] == [call["tool_call_id"] for call in calls]
    assert printed["content"].endswith("\né") and skipped["content"] == sent.last_text
    with Image.open(user.folder / viewed["content"][1]["source"]["path"]) as image:
        assert image.size == (40, 30)

    (kid,) = root["subagent_trajectories"]
    assert spawned["subagent_trajectory_ref"] == [{"trajectory_id": kid["trajectory_id"]}]
    assert kid["subagent_trajectories"][0]["steps"][-1]["message"] == "leaf says"
    assert root["final_metrics"]["total_cost_usd"] == pytest.approx(sum(row["cost"] for row in user.rows("ls")))
    usage = user.events("s", "model_replied")[-1]["data"]["usage"]
    assert root["steps"][-1]["metrics"]["prompt_tokens"] == sum(
        usage.get(k, 0) for k in ("input", "cache_read", "cache_write")
    )
    assert exported(user, "kid") == kid
    assert "name a file" in user("export", "s", "--format", "atif", "-o", "/dev/stdout", code=2).stderr

    compact(user)
    mine, *_, cut = exported(user)["steps"][6:]
    assert (mine["source"], mine["message"]) == ("user", "print('mine')")
    assert cut["extra"]["context_management"]["boundary"] == "replace"
    assert "the summary" in cut["observation"]["results"][0]["content"]


def test_a_rewind_drops_steps_but_not_their_cost_and_a_fork_copies_its_past(user):
    record(user)
    spent = exported(user)["final_metrics"]["total_cost_usd"]
    branch(user)
    rewound, fork = exported(user), exported(user, "f")
    assert len(rewound["steps"]) == 3 and rewound["final_metrics"]["total_cost_usd"] == spent
    assert [step["is_copied_context"] for step in fork["steps"]] == [True, True, True, False, False]
    assert fork["final_metrics"]["total_cost_usd"] == pytest.approx(fork["steps"][-1]["metrics"]["cost_usd"])
    (kid,) = fork["subagent_trajectories"]
    assert results(fork)[1]["subagent_trajectory_ref"] == [{"trajectory_id": kid["trajectory_id"]}]


@pytest.mark.skipif(not HARBOR, reason="set REPRISE_TEST_HARBOR_PYTHON to a Python that has harbor")
def test_harbor_accepts_it(user):
    def valid():
        command = [HARBOR, "-m", "harbor.utils.trajectory_validator", user.folder / "trajectory.json"]
        return subprocess.run(command, timeout=100).returncode == 0

    record(user)
    compact(user)
    assert exported(user) and valid()
    branch(user)
    assert exported(user) and valid()
    fork = exported(user, "f")
    assert valid()
    fork["subagent_trajectories"][0]["steps"][0]["step_id"] = 9
    (user.folder / "trajectory.json").write_text(json.dumps(fork))
    assert not valid()

import threading

import pytest

from support.strict_api import Reply, cell, fail, say
from support.user import in_order, until

TOUCH = "open('ran', 'a').write('x')"


def test_faults_are_retried_visibly_and_retry_after_is_obeyed(user):
    user.play(in_order(fail(429, retry_after="1"), fail(500), fail(529, retry_after="0.01"), say("ok")))
    done = user("run", "go", "--name", "s")
    assert done.stdout == "ok\n" and "429" in done.stderr and "retry 1 in 1s" in done.stderr
    assert user.api.requests[0].size < 6000  # the base prompt stays small
    retries = user.events("s", "retry_scheduled")
    requests = user.events("s", "model_requested")
    assert [event["data"]["attempt"] for event in retries] == [1, 2, 3]
    assert all(later["time"] >= retry["data"]["at"] for retry, later in zip(retries, requests[1:], strict=True))


@pytest.mark.parametrize("cut", ["drop", "close", "error"])
def test_a_broken_stream_never_runs_its_cell(user, cut):
    user.play(in_order(cell(TOUCH, cut=cut), say("ok")))
    assert user("run", "go").stdout == "ok\n"
    assert not (user.workspace / "ran").exists()
    assert user.api.requests[0].messages == user.api.requests[1].messages


def test_a_tool_call_cut_by_max_tokens_does_not_run_and_repeats_are_capped(user):
    user.play(in_order(cell(TOUCH, TOUCH, stop="max_tokens")))
    assert "output limit" in user("run", "go", code=1).stderr
    assert len(user.api.requests) == 3 and "cut off" in user.api.requests[1].last_text
    assert not (user.workspace / "ran").exists()


@pytest.mark.parametrize(
    "reply", [Reply(), say(" \n"), say("no", stop="refusal")], ids=["thinking", "blank", "refusal"]
)
def test_a_reply_with_no_answer_fails_and_leaves_a_valid_conversation(user, reply):
    user.play(in_order(reply))
    assert user("run", "go", code=1).stdout == ""
    if reply.stop == "refusal":
        user.play(in_order(say("fine")))
    else:
        user.play(in_order(reply, say("fine")))
    assert user("run", "-c", "try again").stdout == "fine\n"


def test_each_call_in_a_reply_gets_one_result_in_order(user):
    odd = [
        {"type": "tool_use", "name": "bash", "input": {}},
        {"type": "tool_use", "name": "ipython", "input": {"\ud800": 1}},
    ]
    calls = [*cell("x = 'a\ud83d'[0]").blocks, *odd, *cell("print(x * 2)").blocks]
    user.play(in_order(Reply(calls, "tool_use"), say("done")))
    user.api.strict = False  # it cannot count the tokens of a lone surrogate
    user("run", "go")
    texts = [block["content"][0]["text"] for block in user.api.requests[1].messages[-1]["content"]]
    assert [text.split("\n")[1][:16] for text in texts] == ["(no output)", "[There is no too", "[Nothing ran: `i", "aa"]


@pytest.mark.parametrize(("reply", "fix"), [(fail(401), "reprise login"), (fail(404), "--model")])
def test_a_bad_key_or_model_is_one_line_and_no_retry(user, reply, fix):
    user.play(in_order(reply))
    assert fix in user("run", "go", code=1).stderr.splitlines()[-1]
    assert len(user.api.requests) == 1


def test_no_key(user):
    assert "ANTHROPIC_API_KEY" in user("run", "go", env={"ANTHROPIC_API_KEY": None}, code=1).stderr.splitlines()[-1]
    assert not user.api.requests


def test_stopping_cancels_a_call_on_the_wire(user):
    release = threading.Event()
    user.play(lambda request: release.wait(60) and cell(TOUCH))
    user("run", "go", "--name", "s", "--detach")
    until(lambda: user.api.requests)
    user("stop", "s")
    release.set()
    assert [event["data"]["kind"] for event in user.events("s", "model_failed")] == ["cancelled"]
    assert not user.events("s", "cell_started")

from support.strict_api import cell, fail, say
from support.user import by_task, in_order, steps, until


def spender(request):
    return cell(f"{request.step}", output_tokens=request.body["max_tokens"])


def test_parallel_children_three_deep_cannot_overshoot(user):
    def delegate(word):
        fan_out = f"await asyncio.gather(*(rlm('{word}') for _ in range(3)), return_exceptions=True)"
        return lambda request: spender(request) if request.step else cell(fan_out)

    user.play(by_task(ROOT=delegate("MIDDLE"), MIDDLE=delegate("LEAF"), LEAF=spender))
    assert "--max-cost" in user("run", "ROOT", "--max-cost", "3", code=3).stderr
    rows = user.rows("ls")
    assert len(rows) == 13 and 2.9 < sum(row["cost"] for row in rows) <= 3
    assert min(request.body["max_tokens"] for request in user.api.requests) < 8192


def test_a_limit_exits_3_and_a_higher_one_goes_on(user):
    user.play(steps("1", "2", "3", say("finished")))
    user("run", "go", "--name", "s", "--max-steps", "2", code=3)
    user("run", "--resume", "s", code=3)
    assert len(user.api.requests) == 2
    assert user("run", "--resume", "s", "--max-steps", "4").stdout == "finished\n"


def test_only_the_users_prompt_renews_the_allowance(user):
    user("run", "one", "--name", "s", "--max-steps", "1")
    user("run", "--resume", "s", "two")
    user.play(by_task(SENDER=steps("agents.send('s', 'three')"), one=steps()))
    user("run", "SENDER")
    assert "--max-steps" in user("wait", "s", code=3).stderr


def test_a_token_limit_holds(user):
    user.play(spender)
    assert "--max-tokens" in user("run", "go", "--max-tokens", "30000", code=3).stderr
    assert 10_000 < user.rows("ls")[0]["tokens"] <= 30_000


def test_a_childs_own_cap_stops_only_the_child(user):
    user.play(by_task(ROOT=steps("await rlm('LEAF', max_cost=0.5)"), LEAF=spender))
    assert "max_cost" in user("run", "ROOT").stdout
    assert 0.4 < user.rows("ls")[1]["cost"] <= 0.5


def test_the_time_limit_interrupts_a_cell(user):
    user.play(steps("import time; time.sleep(100)"))
    assert "--max-time" in user("run", "go", "--max-time", "2s", code=3).stderr


def test_siblings_back_off_together(user):
    limited = in_order(fail(429, retry_after="1.5"), say("ok"))
    late = "import time\nfirst = rlm('A', name='a')\nwhile not os.path.exists('go'): time.sleep(0.01)"
    user.play(by_task(ROOT=steps(f"import os\n{late}\nawait rlm('B', name='b')"), A=limited, B=steps()))
    user("run", "ROOT", "--name", "root", "--detach")
    (retry,) = until(lambda: len(user.rows("ls")) > 1 and user.events("a", "retry_scheduled"))
    (user.workspace / "go").touch()
    user("wait", "root")
    assert user.events("b", "model_requested")[0]["time"] >= retry["data"]["at"]


def test_a_child_that_a_limit_ends_is_heard_of_once(user):
    root = steps("await asyncio.gather(*(rlm('KID', name=f'k{n}') for n in range(4)))", say("over"))
    user.play(by_task(ROOT=root, KID=lambda request: cell(f"x = {request.step}; x")))
    user("run", "ROOT", "--name", "s", "--max-steps", "10", code=3)
    assert sorted(event["data"]["name"] for event in user.events("s", "child_answered")) == ["k0", "k1", "k2", "k3"]

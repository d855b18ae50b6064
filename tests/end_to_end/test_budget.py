from support.strict_api import cell, say
from support.user import by_task, steps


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


def test_the_time_limit_interrupts_a_cell(user):
    user.play(steps("import time; time.sleep(100)"))
    assert "--max-time" in user("run", "go", "--max-time", "2s", code=3).stderr

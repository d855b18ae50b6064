import itertools

from support.strict_api import cell, say
from support.user import in_order, steps


def summarising(policy, summary="SUMMARY"):
    return lambda request: say(summary) if request.purpose == "compact" else policy(request)


def test_many_compactions_in_a_small_window_lose_nothing(user):
    user.api.window, count = 8000, itertools.count(1)

    def policy(request):
        step = next(count)
        if step == 1:
            return cell("kept = 5; print('the code is', 7 * 1234)")
        if step < 400:
            return cell(f"print({step}, 'pad ' * 20)")
        return cell("print(history.search('code is [0-9]')[0].text, kept)") if step == 400 else say(request.last_text)

    user.play(summarising(policy))
    answer = user("run", "never touch main.py", "--name", "s", "--context-window", "8000", "--max-cost", "100").stdout
    assert "the code is 8638\n 5" in answer
    assert len(user.events("s", "context_opened")) > 3
    opening = user.api.requests[-1].first_text
    assert "never touch main.py" in opening and "SUMMARY" in opening and "Variables: kept" in opening
    summaries = [request for request in user.api.requests if request.purpose == "compact"]
    assert all(request.usage["cache_read_input_tokens"] > 4000 for request in summaries)


def test_a_history_twice_the_window_is_compacted_in_pieces(user):
    user.play(steps(*(f"print('fact{n} ' * 2000)" for n in range(12)), say("so far")))
    user("run", "go", "--name", "s")
    user.api.window, user.expect_refusals = 15_000, True
    user.play(summarising(in_order(say("carried on"))))
    assert user("run", "--resume", "s", "more").stdout == "carried on\n"
    pieces = [request.all_text for request in user.api.requests if request.purpose == "compact"]
    assert len(pieces) > 2 and all(any(f"fact{n} " in piece for piece in pieces) for n in range(12))
    assert len(user.api.refusals) == 1 and "more" in user.api.requests[-1].first_text


def test_compact_from_a_cell_and_from_the_command(user):
    user.play(summarising(in_order(cell("compact('keep the numbers')"), say("done"))))
    user("run", "go", "--name", "s")
    user("compact", "s", "keep the names")
    first, second = (request.last_text for request in user.api.requests if request.purpose == "compact")
    assert "keep the numbers" in first and "keep the names" in second
    assert user("run", "-c", "again").stdout == "done\n"


def test_history_reaches_shortened_output_and_the_projects_other_sessions(user):
    user.cells("print('a' * 50_000 + 'NEE' + 'DLE' + 'b' * 50_000)")
    (user.folder / "other").mkdir()
    search = "print(len(history.search('NEEDLE')), [len(e.text) for e in history.search('NEEDLE', everywhere=True)])"
    assert user.cells(search)[0].endswith("0 [100007]")
    assert user("run", "go", cwd=user.folder / "other").stdout.endswith("0 []\n")


def test_a_search_of_other_sessions_finds_what_the_pattern_would(user):
    texts = ["plain Key_Error 100%", "x" * 5000 + " in a long row", 'a "quoted"\\path\ttab', "İstanbul", "colour"]
    user.cells(*(f"print(bytes.fromhex('{text.encode().hex()}').decode())" for text in texts))
    patterns = ["Key_Error 100%", "long row", r'"quoted"\\path\ttab', "(?i)ISTANBUL", "colou?r|nothing", "key_error"]
    search = f"[sum(e.kind == 'output' for e in history.search(p, everywhere=True)) for p in {patterns!r}]"
    assert user.cells(search)[0].endswith("[1, 1, 1, 1, 1, 0]")

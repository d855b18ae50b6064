import contextlib
import importlib.util
import json
import logging
import os
import random
import shutil
from pathlib import Path

import pytest

from reprise.events.errors import UsageError
from reprise.events.host_calls import CallMcp
from reprise.tools.eval import environments
from reprise.tools.eval.environment_classes import resolve
from support.user import steps

SUITE = Path(__file__).parents[2] / "examples" / "arc"
INSTALLED = importlib.util.find_spec("arc_agi")
needs_toolkit = pytest.mark.skipif(not INSTALLED, reason="needs the arc extra, on Python 3.12 or later")
NUMBERS = {"!": 0, "u": 1, "d": 2, "l": 3, "r": 4}  # "!" resets
GOOD = "rrr" + "drdr" + "rrrrdddd"


@contextlib.contextmanager
def game():
    with contextlib.closing(environments.AttachedEnvironment(resolve({"arc": "walk"}, SUITE))) as running:
        yield running


def ours(moves):
    with game() as running:
        for move in moves:
            with contextlib.suppress(environments.Refused):
                running.answer(CallMcp("", "reset") if move == "!" else CallMcp("", "step", {"args": [NUMBERS[move]]}))
        return running.score()


@pytest.fixture
def arcade(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHON_DOTENV_DISABLED", "1")
    monkeypatch.setenv("OPERATION_MODE", "offline")  # this variable can overrule the argument
    from arc_agi import Arcade, OperationMode

    folders = {"environments_dir": str(SUITE), "recordings_dir": str(tmp_path)}
    return Arcade(operation_mode=OperationMode.OFFLINE, logger=logging.getLogger("arc"), **folders)


@needs_toolkit
@pytest.mark.parametrize(
    ("moves", "score"),
    [
        (GOOD, 1),
        ("uuu" + GOOD + "d", (0.25 + 2 * 1.15 + 3) / 6),  # the second level beats its baseline, up to the cap
        ("rrr" + "drdr" + "u" * 8 + "rrrrdddd", (1 + 2 * 1.15 + 3 * 0.25) / 6),
        ("ddd!" + GOOD, ((3 / 5) ** 2 + 2 * 1.15 + 3) / 6),  # into a pit, where moves do not count
        ("rrr" + "drdr" + "rr", 3 / 6),
        ("rrr" + "r", 1 / 6),
        ("rr", 0),
        ("", 0),
    ],
)
def test_rhae_agrees_with_the_toolkits_scorecard(arcade, moves, score):
    from arcengine import GameAction

    played = arcade.make("walk")
    for move in moves:
        played.step(GameAction.from_id(NUMBERS[move]))
    assert ours(moves) == pytest.approx(score) == arcade.get_scorecard().score / 100


@needs_toolkit
def test_resets_never_begin_a_second_play_as_in_the_toolkits_competition_mode(arcade):
    from arc_agi.server import create_app

    rng, scores = random.Random(0), set()
    noisy = ("".join("".join(rng.choices("!!ul", k=rng.random() < 0.2)) + move for move in GOOD) for _ in range(40))
    for moves in ("uuuuuurrr!!" + GOOD[3:], "!" + GOOD, *noisy):
        server = create_app(arcade, competition_mode=True)[0].test_client()  # in this process, with no socket
        card = server.post("/api/scorecard/open", json={"competition_mode": True}).json
        card |= {"game_id": "walk", "guid": server.post("/api/cmd/RESET", json=card | {"game_id": "walk"}).json["guid"]}
        for move in moves:
            server.post(f"/api/cmd/{'RESET' if move == '!' else f'ACTION{NUMBERS[move]}'}", json=card)
        scores.add(theirs := server.post("/api/scorecard/close", json=card).json["score"] / 100)
        assert ours(moves) == pytest.approx(theirs), moves
    assert len(scores) > 10


@needs_toolkit
def test_a_game_is_played_through_eval_and_no_dotenv_file_is_read(user):
    (user.workspace / ".env").write_text("REPRISE_SPEND=planted\n")
    look = "grid, = env.observe()['frames']; len(grid), grid[0][::8], grid[8][0]"
    moves = f"for n in {[NUMBERS[move] for move in 'uuu' + GOOD]}: seen = env.step(n)\nseen.pop('frames'); print(seen)"
    user.play(steps(look, "env.step(6, 1, 1)", moves, "env.reset()"))
    user("eval", SUITE / "tasks.jsonl", "--out", "out")
    row = json.loads((user.workspace / "out" / "results.jsonl").read_text())
    seen = [request.last_text for request in user.asked("turn")[1:]]
    assert row["score"] == pytest.approx(0.925) and not (user.workspace / "planted").exists()
    assert "(64, [9, 5, 5, 14, 5, 5, 5, 5], 8)" in seen[0]
    assert "the available actions are [1, 2, 3, 4]" in seen[1]
    assert "'state': 'WIN', 'levels_completed': 3" in seen[2] and "the game is won" in seen[3]
    user("replay", f"out/{row['bundle']}", "--execute")


@needs_toolkit
@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ('{"game_id": "walk"}', "needs `baseline_actions`"),
        ('{"game_id": "gone", "baseline_actions": [1]}', "cannot read .*gone.py"),
        ("{", "metadata.json is wrong"),
    ],
)
def test_a_bad_game_is_refused(tmp_path, metadata, cause):
    shutil.copytree(SUITE / "walk", version := tmp_path / "walk" / "0a1b")
    (version / "metadata.json").write_text(metadata)
    with pytest.raises(UsageError, match=cause):
        resolve({"arc": "walk"}, tmp_path)


@pytest.mark.skipif(bool(INSTALLED), reason="the arc extra is installed")
def test_without_the_toolkit_the_extra_is_named():
    with pytest.raises(UsageError, match=r"install 'reprise-agent\[arc\]' on Python 3.12"):
        resolve({"arc": "walk"}, SUITE)
    assert "PYTHON_DOTENV_DISABLED" not in os.environ

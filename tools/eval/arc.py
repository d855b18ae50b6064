"""ARC-AGI-3 games as environments, scored as RHAE. The toolkit's client is never made, so nothing goes online."""

import functools
import inspect
import os
from pathlib import Path
from typing import Any
from unittest.mock import patch

from reprise.events.errors import UsageError
from reprise.events.text import read_text
from reprise.tools.eval.environments import Refused
from reprise.tools.eval.sources import from_extra

RESET, CLICK, SIDE = 0, 6, 64


@functools.cache
def _toolkit() -> tuple[Any, Any]:
    with patch.dict(os.environ, PYTHON_DOTENV_DISABLED="1"):  # else its import takes keys and endpoints from ./.env
        return from_extra("arc_agi", "arc", " on Python 3.12 or later"), from_extra("arcengine", "arc")


def read_game(folder: Path) -> dict[str, Any]:
    """A game as the toolkit stores one: metadata.json beside a module, in this folder or one below."""
    if len(found := [*folder.glob("metadata.json"), *folder.glob("*/metadata.json")]) != 1:
        raise UsageError(f"{folder} must hold one game, with its metadata.json, but has {len(found)}")
    try:
        info = _toolkit()[0].EnvironmentInfo.model_validate_json(read_text(found[0]))
    except ValueError as error:
        raise UsageError(f"{found[0]} is wrong: {' '.join(str(error).split())}") from None
    if not info.baseline_actions or min(info.baseline_actions) < 1:
        raise UsageError(f"{found[0]} needs `baseline_actions`, a positive count for each level")
    files = [found[0].parent / f"{name}.py" for name in (info.class_name, info.class_name.lower())]
    file = files[0] if files[0].exists() else files[1]
    return {"file": str(file.resolve()), "class": info.class_name, "baselines": info.baseline_actions}


def adapt(game: type, baselines: list[int]) -> type:
    return type(game.__name__, (Arc,), {"make": game, "baselines": baselines})


class Arc:
    description = (
        "This is a turn-based game on a 64 by 64 grid of colours 0 to 15. Its rules and goal are not given: find them "
        "by playing, and win every level. The fewer actions a level takes, the higher it scores, and later levels "
        "weigh more. You get one play. Thinking, code and env.observe() cost no actions."
    )
    actions = ("observe", "step", "reset")
    make: Any
    baselines: list[int]

    def __init__(self, seed: int = 0) -> None:
        self.toolkit, self.engine = _toolkit()
        self.game = self.make(**({"seed": seed} if "seed" in inspect.signature(self.make).parameters else {}))
        self.spent = [0]  # actions, for each level that was won and then for the current one
        self._perform(RESET, {})
        if self.last.win_levels > len(self.baselines):
            raise UsageError(f"it has {self.last.win_levels} levels but {len(self.baselines)} baseline_actions")

    def _perform(self, action: int, data: dict[str, int]) -> None:
        given = self.engine.ActionInput(id=self.engine.GameAction.from_id(action), data=data)
        self.last = self.game.perform_action(given, raw=True)

    def _count(self) -> dict[str, Any]:
        self.spent[-1] += 1
        if self.last.levels_completed >= len(self.spent):
            self.spent.append(0)
        return self.observe()

    def observe(self) -> dict[str, Any]:
        """What the last action gave: `frames` (grids indexed [y][x], of which the last is the present one), `state`
        (NOT_FINISHED, GAME_OVER or WIN), `levels_completed`, `win_levels` and `available_actions`."""
        fields = {"state", "levels_completed", "win_levels", "available_actions"}
        shown = self.last.model_dump(mode="json", include=fields)
        return {**shown, "frames": [frame.tolist() for frame in self.last.frame]}

    def step(self, action: int, x: int | None = None, y: int | None = None) -> dict[str, Any]:
        """Take one of the available actions, and observe. By custom 1 to 4 are up, down, left and right, 5 interacts,
        6 clicks at x and y, and 7 undoes."""
        if self.last.state in ("WIN", "GAME_OVER"):
            raise Refused("the game is won" if self.last.state == "WIN" else "the level is lost: call env.reset()")
        if action == RESET or action not in self.last.available_actions:
            raise Refused(f"the available actions are {self.last.available_actions}")
        if action == CLICK and not (x in range(SIDE) and y in range(SIDE)):
            raise Refused(f"action {CLICK} needs x and y, from 0 to {SIDE - 1}")
        self._perform(action, {"x": x or 0, "y": y or 0} if action == CLICK else {})
        return self._count()

    def reset(self) -> dict[str, Any]:
        """Start the current level again, and observe. This counts as an action."""
        if self.last.state == "WIN":
            raise Refused("the game is won")
        # On an untouched level the engine would begin a second play, and the score would be a hidden best-of-k.
        # The toolkit's competition mode prevents that by this same test.
        if self.game._action_count:
            self._perform(RESET, {})
        return self._count()

    def score(self) -> float:
        calculator, won = self.toolkit.EnvironmentScoreCalculator(), self.spent[:-1]
        for index, baseline in enumerate(self.baselines):
            calculator.add_level(index + 1, index < len(won), won[index] if index < len(won) else 0, baseline)
        return float(calculator.to_score().score) / 100

"""ARC-AGI-3 games as environments, scored as RHAE. The toolkit's client is never made, so nothing goes online."""

import functools
import inspect
import os
from pathlib import Path
from typing import Any

from reprise.events.errors import UsageError
from reprise.events.text import read_text
from reprise.tools.eval.errors import Refused
from reprise.tools.eval.sources import from_extra

RESET = 0
CLICK = 6
SIDE = 64
OBSERVED = {"state", "levels_completed", "win_levels", "available_actions"}


@functools.cache
def _toolkit() -> tuple[Any, Any]:
    """Returns the modules arc_agi and arcengine."""
    from unittest.mock import patch

    # Else the import takes keys and endpoints from ./.env.
    with patch.dict(os.environ, PYTHON_DOTENV_DISABLED="1"):
        toolkit = from_extra("arc_agi", "arc", " on Python 3.12 or later")
        engine = from_extra("arcengine", "arc")
    return toolkit, engine


def read_game(folder: Path) -> dict[str, Any]:
    """Returns the `file`, `class` and `baselines` of the game in this folder.

    The toolkit stores a game as a metadata.json beside a module, in its folder or one below.
    """
    found = [*folder.glob("metadata.json"), *folder.glob("*/metadata.json")]
    if len(found) != 1:
        raise UsageError(f"{folder} must hold one game, with its metadata.json, but has {len(found)}")
    metadata = found[0]
    toolkit, _ = _toolkit()
    try:
        info = toolkit.EnvironmentInfo.model_validate_json(read_text(metadata))
    except ValueError as error:
        message = " ".join(str(error).split())
        raise UsageError(f"{metadata} is wrong: {message}") from None
    if not info.baseline_actions or min(info.baseline_actions) < 1:
        raise UsageError(f"{metadata} needs `baseline_actions`, a positive count for each level")
    file = metadata.parent / f"{info.class_name}.py"
    if not file.exists():
        file = metadata.parent / f"{info.class_name.lower()}.py"
    return {"file": str(file.resolve()), "class": info.class_name, "baselines": info.baseline_actions}


def adapt(game: type, baselines: list[int]) -> type:
    """Returns an environment class that plays this game."""
    return type(game.__name__, (ArcEnvironment,), {"game_class": game, "baselines": baselines})


class ArcEnvironment:
    description = (
        "This is a turn-based game on a 64 by 64 grid of colours 0 to 15. Its rules and goal are not given: find them "
        "by playing, and win every level. The fewer actions a level takes, the higher it scores, and later levels "
        "weigh more. You get one play. Thinking, code and env.observe() cost no actions."
    )
    actions = ("observe", "step", "reset")
    game_class: Any
    baselines: list[int]

    def __init__(self, seed: int = 0) -> None:
        self.toolkit, self.engine = _toolkit()
        if "seed" in inspect.signature(self.game_class).parameters:
            self.game = self.game_class(seed=seed)
        else:
            self.game = self.game_class()
        self.spent = [0]  # actions, for each level that was won and then for the current one
        self._perform(RESET, {})
        if self.last.win_levels > len(self.baselines):
            raise UsageError(f"it has {self.last.win_levels} levels but {len(self.baselines)} baseline_actions")

    def _perform(self, action: int, data: dict[str, int]) -> None:
        given = self.engine.ActionInput(id=self.engine.GameAction.from_id(action), data=data)
        self.last = self.game.perform_action(given, raw=True)

    def _count_action(self) -> None:
        self.spent[-1] += 1
        if self.last.levels_completed >= len(self.spent):
            self.spent.append(0)

    def observe(self) -> dict[str, Any]:
        """What the last action gave: `frames` (grids indexed [y][x], of which the last is the present one), `state`
        (NOT_FINISHED, GAME_OVER or WIN), `levels_completed`, `win_levels` and `available_actions`."""
        shown = self.last.model_dump(mode="json", include=OBSERVED)
        frames = [frame.tolist() for frame in self.last.frame]
        return {**shown, "frames": frames}

    def step(self, action: int, x: int | None = None, y: int | None = None) -> dict[str, Any]:
        """Take one of the available actions, and observe. By custom 1 to 4 are up, down, left and right, 5 interacts,
        6 clicks at x and y, and 7 undoes."""
        if self.last.state == "WIN":
            raise Refused("the game is won")
        if self.last.state == "GAME_OVER":
            raise Refused("the level is lost: call env.reset()")
        if action == RESET or action not in self.last.available_actions:
            raise Refused(f"the available actions are {self.last.available_actions}")
        data = {}
        if action == CLICK:
            if x is None or y is None or not (0 <= x < SIDE and 0 <= y < SIDE):
                raise Refused(f"action {CLICK} needs x and y, from 0 to {SIDE - 1}")
            data = {"x": x, "y": y}
        self._perform(action, data)
        self._count_action()
        return self.observe()

    def reset(self) -> dict[str, Any]:
        """Start the current level again, and observe. This counts as an action."""
        if self.last.state == "WIN":
            raise Refused("the game is won")
        # On an untouched level the engine would begin a second play, and the score would be a hidden best-of-k.
        # The toolkit's competition mode prevents that by this same test. The count has no public form, and we
        # cannot keep our own, since a game's code clears it whenever it sets a level.
        if self.game._action_count:
            self._perform(RESET, {})
        self._count_action()
        return self.observe()

    def score(self) -> float:
        calculator = self.toolkit.EnvironmentScoreCalculator()
        won = self.spent[:-1]
        for index, baseline in enumerate(self.baselines):
            completed = index < len(won)
            actions = won[index] if completed else 0
            calculator.add_level(index + 1, completed, actions, baseline)
        percent = float(calculator.to_score().score)
        return percent / 100

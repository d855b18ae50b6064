"""A game on arcengine: walk to the goal, and keep out of the pits. Its baselines are ours, not people's."""

from arcengine import ARCBaseGame, Camera, Level, Sprite

SIDE = 8
MOVES = {1: (0, -1), 2: (0, 1), 3: (-1, 0), 4: (1, 0)}
COLOURS = {"goal": 14, "pit": 8, "player": 9}
LEVELS = [
    {"goal": (3, 0), "pit": (0, 1), "player": (0, 0)},
    {"goal": (2, 2), "pit": (1, 0), "player": (0, 0)},
    {"goal": (4, 4), "pit": (1, 1), "player": (0, 0)},
]


def level(places):
    sprites = [Sprite([[COLOURS[name]]], name=name, x=x, y=y) for name, (x, y) in places.items()]
    return Level(sprites=sprites, grid_size=(SIDE, SIDE))


class Walk(ARCBaseGame):
    def __init__(self):
        super().__init__("walk", [level(places) for places in LEVELS], Camera(), available_actions=[*MOVES])

    def step(self):
        player, places = self.current_level.get_sprites_by_name("player")[0], LEVELS[self.level_index]
        dx, dy = MOVES.get(self.action.id.value, (0, 0))
        if 0 <= player.x + dx < SIDE and 0 <= player.y + dy < SIDE:
            player.move(dx, dy)
        if (player.x, player.y) == places["goal"]:
            self.next_level()
        elif (player.x, player.y) == places["pit"]:
            self.lose()
        self.complete_action()

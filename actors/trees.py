"""Which agent trees may work, and the credentials that they work with.

Credentials are never logged, so a new daemon has only those that its watchdog hands it. A tree without them sleeps:
its sessions keep their state and its letters stay in the outbox, until a command that sets work going wakes it.
Only a tree's own actor changes its entry here.
"""

import enum
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

Environs = dict[str, dict[str, str]]  # by tree


class Mode(enum.Enum):
    ASLEEP = enum.auto()
    AWAKE = enum.auto()
    HELD = enum.auto()  # awake, but its letters wait while it is being rewound or removed


@dataclass
class Presence:
    mode: Mode = Mode.ASLEEP
    environ: dict[str, str] = field(default_factory=dict)


class Trees:
    def __init__(self, environs: Environs, on_change: Callable[[str, dict[str, str] | None], None]) -> None:
        """The trees in `environs` start awake. `on_change` hears of new credentials, and of None when a tree sleeps."""
        self._trees = {tree: Presence(Mode.AWAKE, environ) for tree, environ in environs.items()}
        self._on_change = on_change

    def mode(self, tree: str) -> Mode:
        return self._trees.get(tree, Presence()).mode

    def is_awake(self, tree: str) -> bool:
        return self.mode(tree) is not Mode.ASLEEP

    def awake(self) -> list[str]:
        return [tree for tree in self._trees if self.is_awake(tree)]

    def environ(self, tree: str) -> Mapping[str, str]:
        """The environment of the command that set the tree to work. A tree that sleeps has an empty one."""
        return self._trees.get(tree, Presence()).environ

    def wake(self, tree: str, environ: dict[str, str]) -> None:
        changed = not self.is_awake(tree) or environ != self.environ(tree)
        self._trees[tree] = Presence(Mode.AWAKE, environ)
        if changed:
            self._on_change(tree, environ)

    def hold(self, tree: str) -> None:
        if self.is_awake(tree):
            self._trees[tree].mode = Mode.HELD

    def release(self, tree: str) -> None:
        if self.is_awake(tree):
            self._trees[tree].mode = Mode.AWAKE

    def put_to_sleep(self, tree: str) -> None:
        """Forget its credentials."""
        if self._trees.pop(tree, None):
            self._on_change(tree, None)

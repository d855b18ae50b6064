"""The base of the small folds that make up a session's state."""

from typing import ClassVar

import msgspec


class StatePart(msgspec.Struct):
    """One concern of a session's state. Every field has a default.

    A method `on_<event>(self, event, record)` is called for each such event in the session's stream. A part changes
    only itself and reads no other part, so `fold_part` gives the same value as a whole fold.

    After a fork or a rewind nothing is under way any more. So a part either has an `on_branch_started` that drops what
    it was waiting for, or sets `same_after_branch`.
    """

    same_after_branch: ClassVar[bool] = False

"""A chat's blocks. Only those in view are drawn, counted from the end, so a long session costs what a short one does."""

from textual.strip import Strip
from textual.widget import Widget

from reprise.tools.ui.blocks import Block

MIN_WIDTH = 20
WHEEL_LINES = 3


class Transcript(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self.live: list[Block] = []  # what is not in the log yet
        self.lines_below = 0  # how far the reader has scrolled back
        self.near_top = False  # it is time to load earlier blocks
        self._unfolded = False
        self._in_view: list[Strip] = []

    def lines_of(self, block: Block) -> list[Strip]:
        return block(max(self.size.width, MIN_WIDTH), self._unfolded)

    def _height_of(self, blocks: list[Block]) -> int:
        return sum(len(self.lines_of(block)) for block in blocks)

    def reset(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.live = []
        self.scroll_to_end()

    def add(self, blocks: list[Block], live: list[Block]) -> None:
        """Add blocks at the end, and replace the live ones. A reader who has scrolled back is not moved."""
        if self.lines_below:
            self.lines_below += self._height_of(blocks + live) - self._height_of(self.live)
        self.blocks = self.blocks + blocks
        self.live = live
        self._lay_out()

    def scroll_back(self, lines: int) -> None:
        self.lines_below += lines
        self._lay_out()

    def scroll_to_end(self) -> None:
        self.lines_below = 0
        self._lay_out()

    def toggle_folds(self) -> None:
        self._unfolded = not self._unfolded
        self._lay_out()

    def _lay_out(self) -> None:
        height = self.size.height
        below = max(0, self.lines_below)
        wanted = below + 2 * height
        lines: list[Strip] = []
        for block in reversed(self.blocks + self.live):
            if len(lines) >= wanted:
                break
            lines[:0] = self.lines_of(block)
        self.near_top = len(lines) < wanted
        self.lines_below = max(0, min(below, len(lines) - height))
        top = max(0, len(lines) - self.lines_below - height)
        self._in_view = lines[top : top + height]
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = Strip([])
        if y < len(self._in_view):
            line = self._in_view[y]
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self._lay_out()

    def on_mouse_scroll_up(self) -> None:
        self.scroll_back(WHEEL_LINES)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_back(-WHEEL_LINES)

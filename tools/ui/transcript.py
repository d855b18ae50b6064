"""A chat's blocks. Only those in view are drawn, counted from the end, so a long session costs what a short one does."""

from textual.strip import Strip
from textual.widget import Widget

from reprise.tools.ui.blocks import Block


class Transcript(Widget):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        self.live: list[Block] = []  # what is not in the log yet
        self.in_view: list[Strip] = []
        self.back, self.unfolded, self.at_top = 0, False, False  # back: how many lines lie below the view

    def drawn(self, block: Block) -> list[Strip]:
        return block(max(self.size.width, 20), self.unfolded)

    def add(self, blocks: list[Block], live: list[Block]) -> None:
        if self.back:  # the view stays where the reader left it
            self.back += sum(len(self.drawn(b)) for b in blocks + live) - sum(len(self.drawn(b)) for b in self.live)
        self.blocks, self.live = self.blocks + blocks, live
        self.move()

    def move(self, lines: int = 0) -> None:
        height, back, found = self.size.height, max(0, self.back + lines), list[Strip]()
        for block in reversed(self.blocks + self.live):
            if len(found) < back + 2 * height:
                found[:0] = self.drawn(block)
        self.at_top, self.back = len(found) < back + 2 * height, max(0, min(back, len(found) - height))
        self.in_view = found[max(0, len(found) - self.back - height) :][:height]
        self.refresh()

    def render_line(self, y: int) -> Strip:
        line = self.in_view[y] if y < len(self.in_view) else Strip([])
        return line.adjust_cell_length(self.size.width).apply_style(self.rich_style)

    def on_resize(self) -> None:
        self.move()

    def on_mouse_scroll_up(self) -> None:
        self.move(3)

    def on_mouse_scroll_down(self) -> None:
        self.move(-3)

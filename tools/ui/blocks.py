"""Events as they look in a chat. All that a model, a cell or a user wrote is cleaned, and never read as markup."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from rich.console import Console, RenderableType
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from rich.theme import Theme
from textual.strip import Strip

from reprise.events.kernel import CellFinished, CellStarted
from reprise.events.learning import ChangeReported
from reprise.events.model import ModelFailed, ModelReplied
from reprise.events.record import Record
from reprise.events.session import ChildAnswered, ChildSpawned, MessageReceived, SessionSetAside, TurnEnded
from reprise.events.text import clean, shorten
from reprise.events.views import Live
from reprise.tools.progress import describe, remarks

MAX_CHARS = 60_000
THEME = Theme({"markdown.code": "cyan", "markdown.code_block": "none"})
Block = Callable[[int, bool], list[Strip]]  # its lines, for a width, and unfolded or not


def plain(text: str, style: str = "") -> Text:
    """With the lines of a diff in colour, if it holds one."""
    shown = Text(shorten(clean(text).rstrip(), MAX_CHARS), style)
    if re.search(r"^@@ -\d", shown.plain, re.MULTILINE):
        for start, colour in ((r"\+", "green"), ("-(?!---)", "red"), ("@@", "cyan")):
            shown.highlight_regex(f"(?m)^{start}.*", f"not dim {colour}")
    return shown


def one_line(text: str, style: str = "") -> Text:
    return Text(" ".join(clean(text[:400]).split()), style)


def markdown(text: str) -> RenderableType:
    from markdown_it import MarkdownIt
    from rich.markdown import Markdown, TableElement

    class WholeTable(TableElement):
        def __rich_console__(self, *arguments: Any) -> Iterator[Any]:
            table: Any = next(iter(super().__rich_console__(*arguments)))
            for column in table.columns:
                column.overflow = "fold"  # or a long path loses its end
            yield table

    shown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
    Markdown.elements["table_open"] = WholeTable
    # Its own parser would drop whatever looks like HTML.
    shown.parsed = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).parse(clean(text))
    return shown


def python(code: str) -> Text:
    from rich.syntax import Syntax

    shown = Syntax("", "ipython3", theme="ansi_dark").highlight(plain(code).plain)
    shown.right_crop(1)  # the line break that it adds
    shown.no_wrap, shown.justify = False, None
    return shown


def block(mark: str, colour: str, body: Callable[[], RenderableType], most: int = 0) -> Block:
    """It is drawn only once it is seen. With over `most` lines it is folded."""

    def draw(width: int, unfolded: bool) -> list[Strip]:
        lines = Console(width=width - 2, theme=THEME).render_lines(body(), pad=False)
        if most and len(lines) > most + 1 and not unfolded:
            lines[most // 2 : -most // 2] = [[Segment(f"… {len(lines) - most:,} more lines (ctrl+o)", Style(dim=True))]]
        marks = [Segment(f"{mark} ", Style.parse(colour))] + [Segment("  ")] * len(lines)
        # Markdown decodes entities and links, which can bring back what was cleaned away.
        lines = [[marks[n], *(Segment(clean(part.text), part.style) for part in line)] for n, line in enumerate(lines)]
        return [Strip([])] * (mark not in "└✗↳") + list(map(Strip, lines))

    return cache(draw)


def notice(text: str, style: str = "", mark: str = "·") -> Block:
    return block(mark, style or "dim", lambda: plain(text, style), 60)


def of(record: Record) -> Block | None:
    match event := record.event:
        case MessageReceived(sender="user" | "parent", text=text):
            return block(">", "bold cyan", lambda: plain(text, "bold"), 24)
        case ModelReplied(purpose="turn", text=text) if text:
            return block("●", "magenta", lambda: markdown(text))
        case CellStarted(code=code):
            return block("»", "blue" if event.tool_use else "bold cyan", lambda: python(code), 24)
        case CellFinished():
            text = "\n".join([event.output.strip("\n"), *remarks(event)]).strip("\n") or "(no output)"
            if event.status != "ok":
                return block("✗", "red", lambda: plain(text, "red"))
            return block("└", "dim", lambda: plain(text, "dim"), 40 if "\n@@ -" in text else 8)
        case TurnEnded() if event.status != "done":
            return notice(f"{event.status}: {event.text}", "red" if event.status == "failed" else "yellow", "■")
        case ChildSpawned() | ChildAnswered():
            return notice(describe(record), "dim", "↳")
        case ChangeReported(source="refiner", status="accepted" | "rejected"):  # its diff came with the proposal
            return notice(f"change {event.change} {event.status} ({event.reason})", mark="◆")
    style = "red" if isinstance(event, ModelFailed | SessionSetAside) else "dim"
    text = describe(record).replace("with: reprise harness", "with: /harness")
    return notice(text, style) if text else None


def of_live(live: Live) -> list[Block]:
    code = live.code.partition(":")[2].strip(' "}').replace("\\n", "\n").replace('\\"', '"')  # it is unfinished JSON
    parts = [
        (live.thinking and not live.text + code, notice(live.thinking[-400:], "dim italic")),
        (live.text, block("●", "magenta", lambda: markdown(live.text))),
        (code, block("»", "blue", lambda: python(code), 24)),
        (live.output, block("└", "dim", lambda: plain("\n".join(live.output.splitlines()[-12:]), "dim"))),
    ]
    return [part for present, part in parts if present]

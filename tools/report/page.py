"""What every report shares: a page in one file that can load and run nothing, and a line plot."""

import base64
import hashlib
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from reprise.events.text.units import format_duration

TEMPLATES = Path(__file__).with_name("templates")
LEFT, RIGHT, TOP, BOTTOM = 58, 490, 10, 170  # of a plot's area, in a picture of 520 by 195
# Shown rather than dropped: a carriage return or a change of direction could hide a part of a cell.
_VISIBLE = {code: chr(0x2400 + code) for code in range(32) if chr(code) not in "\t\n"} | {
    code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
}


def _visible(value: object) -> object:
    plain = isinstance(value, str) and not isinstance(value, Markup)
    return str(value).replace("\r\n", "\n").translate(_VISIBLE) if plain else value


_jinja = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)


def dollars(amount: float) -> str:
    return f"${amount:,.{4 if 0 < amount < 0.1 else 2}f}"


def count(amount: float) -> str:
    return next(
        (f"{amount / size:g}{unit}" for size, unit in ((1e6, "M"), (1e3, "k")) if amount >= size), f"{amount:g}"
    )


def duration(seconds: float) -> str:
    return f"{seconds:.2g}s" if seconds < 1 else format_duration(seconds)


def render(template: str, **values: object) -> bytes:
    """The template extends page.html. A `style` attribute has no effect there: only style.css is allowed."""
    style = (TEMPLATES / "style.css").read_text("utf-8")
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    shared = {"style": Markup(style), "style_digest": digest, "dollars": dollars, "duration": duration}
    return _jinja.get_template(template).render(shared | values).encode()


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    look: str = "first"  # a class of style.css: first, second, third or faint


def _round_up(value: float) -> float:
    """To a number whose quarters are easy to read."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(size * power for size in (1, 1.2, 1.6, 2, 4, 6, 8, 10, 12) if size * power >= value)


def line_plot(
    title: str, series: Sequence[Series], x_label: Callable[[float], str], y_label: Callable[[float], str], x_max: float
) -> Markup:
    """Both axes start at 0. Later series lie on top."""
    x_max, y_max = x_max or 1, _round_up(max((y for line in series for _, y in line.points), default=0) or 1)

    def place(x: float, y: float) -> str:
        return f"{LEFT + (RIGHT - LEFT) * x / x_max:.1f},{BOTTOM - (BOTTOM - TOP) * y / y_max:.1f}"

    # The first point comes twice, so that a line of one point shows as a dot.
    lines = [(line, " ".join(place(*point) for point in (*line.points[:1], *line.points))) for line in series]
    xs = [(LEFT + (RIGHT - LEFT) * i / 4, x_label(x_max * i / 4)) for i in range(5)]
    ys = [(BOTTOM - (BOTTOM - TOP) * i / 4, y_label(y_max * i / 4)) for i in range(5)]
    return Markup(_jinja.get_template("plot.html").render(title=title, lines=lines, xs=xs, ys=ys))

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

# A plot's area, in a picture of 520 by 195.
LEFT = 58
BOTTOM = 170
WIDTH = 432
HEIGHT = 160
TICKS = (0.0, 0.25, 0.5, 0.75, 1.0)


def _stand_ins() -> dict[int, str]:
    """What to show for each control character. A carriage return or a change of direction could hide a part of a cell."""
    stand_ins = {}
    for code in range(32):
        if chr(code) not in "\t\n":
            stand_ins[code] = chr(0x2400 + code)  # Unicode's picture of it
    for codes in (range(0x7F, 0xA0), range(0x202A, 0x202F), range(0x2066, 0x206A)):
        for code in codes:
            stand_ins[code] = f"\\u{code:04x}"
    return stand_ins


_STAND_INS = _stand_ins()


def _visible(value: object) -> object:
    if isinstance(value, Markup) or not isinstance(value, str):
        return value
    return value.replace("\r\n", "\n").translate(_STAND_INS)


_jinja = jinja2.Environment(
    loader=jinja2.FileSystemLoader(TEMPLATES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_visible,
    trim_blocks=True,
    lstrip_blocks=True,
)


def dollars(amount: float) -> str:
    if 0 < amount < 0.1:
        return f"${amount:,.4f}"
    return f"${amount:,.2f}"


def count(amount: float) -> str:
    if amount >= 1e6:
        return f"{amount / 1e6:g}M"
    if amount >= 1e3:
        return f"{amount / 1e3:g}k"
    return f"{amount:g}"


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds:.2g}s"
    return format_duration(seconds)


def render(template: str, **values: object) -> bytes:
    """Fill in a template that extends page.html. A `style` attribute has no effect there: only style.css is allowed."""
    style = (TEMPLATES / "style.css").read_text("utf-8")
    digest = hashlib.sha256(style.encode()).digest()
    shared = {
        "style": Markup(style),
        "style_digest": base64.b64encode(digest).decode(),
        "dollars": dollars,
        "duration": duration,
    }
    page = _jinja.get_template(template).render(shared | values)
    return page.encode()


class Series(NamedTuple):
    name: str
    points: Sequence[tuple[float, float]]
    look: str = "first"  # a class of style.css: first, second, third or faint


def line_plot(
    title: str, series: Sequence[Series], x_label: Callable[[float], str], y_label: Callable[[float], str], x_max: float
) -> Markup:
    """An SVG picture of the series. Both axes start at 0, and later series lie on top."""
    x_max = x_max or 1
    y_max = _round_up(_highest(series) or 1)
    picture = _jinja.get_template("plot.html").render(
        title=title,
        lines=[(line, _coordinates(line, x_max, y_max)) for line in series],
        xs=[(LEFT + WIDTH * tick, x_label(x_max * tick)) for tick in TICKS],
        ys=[(BOTTOM - HEIGHT * tick, y_label(y_max * tick)) for tick in TICKS],
    )
    return Markup(picture)


def _highest(series: Sequence[Series]) -> float:
    highest = 0.0
    for line in series:
        for _, y in line.points:
            highest = max(highest, y)
    return highest


def _round_up(value: float) -> float:
    """The next number whose quarters are easy to read."""
    power = 10.0 ** math.floor(math.log10(value))
    candidates = [size * power for size in (1, 1.2, 1.6, 2, 4, 6, 8, 10, 12)]
    return min(candidate for candidate in candidates if candidate >= value)


def _coordinates(line: Series, x_max: float, y_max: float) -> str:
    """The points of an SVG polyline. The first comes twice, so that a line of one point shows as a dot."""
    places = []
    for x, y in line.points:
        across = LEFT + WIDTH * x / x_max
        down = BOTTOM - HEIGHT * y / y_max
        places.append(f"{across:.1f},{down:.1f}")
    return " ".join(places[:1] + places)

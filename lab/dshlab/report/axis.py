"""The parts of a timeline that is drawn directly, which is quicker than a plot."""

import math
from collections.abc import Callable, Iterable, Iterator

from markupsafe import Markup

from dshlab.text import printable

WIDTH = 460  # A phone shows it 358 px wide, so its 14-unit text is 11 px high.
LINE_HEIGHT = 19
_MOST_TICKS = 6
_CHARACTER_WIDTH, _MAX_CHARACTERS = 7.5, 58
_ROUND_STEPS_MS = (
    *(1, 2, 5, 10, 20, 50, 100, 200, 500),
    *(unit * n for unit in (1000, 60_000) for n in (1, 2, 5, 10, 15, 30)),
    *(3_600_000 * hours for hours in (1, 2, 3, 6, 12)),
)
DAY_MS = 86_400_000
_TICK_WORDS = Markup('<text x="{:.1f}" y="{}" text-anchor="middle">{}</text>')


def box(x: float, y: float, width: float, height: float, colour: str, opacity: float = 1) -> Markup:
    return Markup(
        '<rect x="{:.1f}" y="{}" width="{:.1f}" height="{}" fill="{}" fill-opacity="{}"/>'
    ).format(x, y, width, height, colour, opacity)


def label(x: float, y: float, text: str) -> Markup:
    text = printable(text)
    shown = text if len(text) <= _MAX_CHARACTERS else f"{text[: _MAX_CHARACTERS - 1]}…"
    return Markup('<text x="{:.1f}" y="{}">{}</text>').format(x, y, shown)


def tick_step_ms(length_ms: float) -> int:
    least_ms = length_ms / _MOST_TICKS
    days_ms = DAY_MS * math.ceil(least_ms / DAY_MS)
    return next((step_ms for step_ms in _ROUND_STEPS_MS if step_ms >= least_ms), days_ms)


def time_axis(
    start_ms: float, length_ms: float, y: float, words: Callable[[int], str]
) -> Iterator[Markup]:
    """A line at `y`, with a tick and its words at each round time."""
    step_ms = tick_step_ms(length_ms)
    yield box(0, y, WIDTH, 1, "#000")
    first_ms = step_ms * math.ceil(start_ms / step_ms)
    for at_ms in range(first_ms, int(start_ms + length_ms) + 1, step_ms):
        x, text = WIDTH * (at_ms - start_ms) / length_ms, words(at_ms)
        yield box(min(x, WIDTH - 1), y, 1, 6, "#000")
        width = _CHARACTER_WIDTH * len(text)
        inside_x = min(max(x, width / 2), WIDTH - width / 2)
        if abs(inside_x - x) + width <= WIDTH * step_ms / length_ms:  # Or it touches its neighbour.
            yield _TICK_WORDS.format(inside_x, y + LINE_HEIGHT, text)


def timeline_svg(title: str, height: float, shapes: Iterable[Markup]) -> Markup:
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" role="img" '
        'style="min-width:0;max-width:36rem" aria-label="{}" '
        'font-family="sans-serif" font-size="14">{}</svg>'
    ).format(WIDTH, height, title, Markup().join(shapes))

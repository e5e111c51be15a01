"""The waits, one after another on one time axis."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from markupsafe import Markup

from dshlab.recorder.ledger import Ledger
from dshlab.recorder.trace import PluginInfo, ProcessTrace, Wait
from dshlab.report.axis import LINE_HEIGHT, WIDTH, box, label, time_axis, timeline_svg
from dshlab.studies.blame.analysis.words import WAIT_WORDS
from dshlab.studies.blame.chapter.palette import OTHERS, Key
from dshlab.text import duration

_ROW_HEIGHT, _BAR_HEIGHT = 46, 17
_WAITING_OPACITY = 0.35

_Paint = tuple[str, bool]  # A colour, and whether code was running.


def timeline(process: ProcessTrace, keys: Mapping[str | None, Key]) -> Markup:
    waits = [wait for wait in process.waits if wait.kind != "reopen"]
    length_ms = sum(wait.cost_ms for wait in waits) or 1
    px_per_ms = WIDTH / length_ms
    shapes, x = [], 0.0
    for row, wait in enumerate(waits):
        y = row * _ROW_HEIGHT + 18
        x = min(x, WIDTH - 1)  # The shortest wait still gets a mark.
        shapes.append(label(0, y - 5, _title(wait)))
        shapes.append(box(0, y, WIDTH, _BAR_HEIGHT, OTHERS, 0.08))
        left = x
        for (colour, busy), run in groupby(
            _pixels(_stretches(wait, process.plugins, keys), px_per_ms)
        ):
            width = len(list(run))
            shapes.append(box(left, y, width, _BAR_HEIGHT, colour, _opacity(busy)))
            left += width
        if wait.prestep_ms and (trace := wait.timeline):
            start_ms, end_ms = trace.prestep or (0, trace.length_ms)
            width_px = max((end_ms - start_ms) * px_per_ms, 1)
            shapes.append(
                box(x + start_ms * px_per_ms, y + _BAR_HEIGHT + 1, width_px, 3, "#000", 1)
            )
        x += wait.cost_ms * px_per_ms
    legend = [(*key, True, 11) for key in dict.fromkeys(keys.values()) if key.colour != OTHERS]
    legend += [("the rest of DSH, and all other plugins", OTHERS, True, 11)]
    legend += [("pale: waiting, not working", OTHERS, False, 11), ("the preStep", "#000", True, 3)]
    y = len(waits) * _ROW_HEIGHT
    shapes += time_axis(0, length_ms, y, lambda ms: duration(ms) if ms else "0")
    y += LINE_HEIGHT + 6
    for name, colour, busy, height in legend:
        y += LINE_HEIGHT
        shapes.append(box(0, y - 5 - height // 2, 18, height, colour, _opacity(busy)))
        shapes.append(label(25, y, name))
    return timeline_svg("timeline of the waits", y + 6, shapes)


def _opacity(busy: bool) -> float:
    return 1 if busy else _WAITING_OPACITY


def _title(wait: Wait) -> str:
    title = f"{WAIT_WORDS[wait.kind].removeprefix('the ')}: {duration(wait.cost_ms)}"
    if not wait.works:
        title += ", then stopped" if wait.is_stuck else ", then failed"
    elif wait.background_ms > wait.cost_ms / 10:
        title += f" ({duration(wait.background_ms)} in the background)"
    elif wait.prestep_ms:
        title += f" (preStep {duration(wait.prestep_ms)})"
    return title[0].upper() + title[1:]


def _pixels(stretches: Iterator[tuple[float, _Paint]], px_per_ms: float) -> list[_Paint]:
    """What fills most of each pixel. Finer slices cannot be seen, and would swell the page."""
    shares: dict[int, Counter[_Paint]] = defaultdict(Counter)
    left = 0.0
    for ms, paint in stretches:
        right = left + ms * px_per_ms
        for pixel in range(int(left), int(right) + 1):
            shares[pixel][paint] += round(1000 * (min(right, pixel + 1) - max(left, pixel)))
        left = right
    return [share.most_common(1)[0][0] for share in shares.values()]


def _stretches(
    wait: Wait, plugins: Sequence[PluginInfo], keys: Mapping[str | None, Key]
) -> Iterator[tuple[float, _Paint]]:
    if wait.timeline:
        for piece in Ledger(wait.timeline, plugins).slices():
            yield piece.ms, (keys[piece.plugin].colour, piece.busy)
    for share in wait.foreign:
        yield share.background_ms, (keys[share.key].colour, share.cpu_ms > share.wait_ms)

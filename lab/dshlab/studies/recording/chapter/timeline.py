"""All processes of a recording on one clock: waits, turns, stalls and memory."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby
from typing import NamedTuple

from markupsafe import Markup

from dshlab.recorder.trace import Wait
from dshlab.report.axis import (
    DAY_MS,
    LINE_HEIGHT,
    WIDTH,
    box,
    label,
    tick_step_ms,
    time_axis,
    timeline_svg,
)
from dshlab.studies.blame.chapter.palette import OTHERS
from dshlab.studies.recording.chapter.tables import NO_PLUGIN
from dshlab.studies.recording.records import ObservedProcess
from dshlab.studies.recording.stalls import FoundStall
from dshlab.text import count, duration, mebibytes

_ROW_HEIGHT, _BAR_HEIGHT, _MEMORY_HEIGHT = 38, 14, 60
_LEAST_STALL_WIDTH = 3
_SHORTEST_AXIS_MS = 3001  # A shorter one would have ticks inside a second.
_WAIT, _REST = "#39424b", "#c3c9cf"
_THEIRS = {"model": "#9fd3f2", "tool": "#8c6bb1", "user": "#d9c98f"}
_LEGEND = {
    "the wait": _WAIT,
    "model": _THEIRS["model"],
    "tools": _THEIRS["tool"],
    "approval": _THEIRS["user"],
    "the rest": _REST,
}
_WAIT_LANES = {
    "Starting DSH, and opening sessions": ("boot", "open"),
    "Cold turns": ("cold",),
    "Warm turns": ("warm",),
}


class _Span(NamedTuple):
    epoch_ms: float
    ms: float
    colour: str


class _Scale(NamedTuple):
    start_epoch_ms: float
    length_ms: float

    def x(self, epoch_ms: float) -> float:
        return min(max(WIDTH * (epoch_ms - self.start_epoch_ms) / self.length_ms, 0), WIDTH)


def timeline(
    processes: Sequence[ObservedProcess], stalls: Sequence[FoundStall], colours: Mapping[str, str]
) -> Markup:
    start_ms = min(process.started_epoch_ms for process in processes)
    end_ms = max(process.started_epoch_ms + process.length_ms for process in processes)
    scale = _Scale(start_ms, max(end_ms - start_ms, _SHORTEST_AXIS_MS))
    shapes, y = [], 0
    for index, (name, colour) in enumerate(_LEGEND.items()):
        x = index * WIDTH / len(_LEGEND)
        shapes += [box(x, 3, 12, 11, colour), label(x + 17, 13, name)]
    lanes = [(*lane, 1) for lane in _wait_lanes(processes)]
    lanes += [(*lane, _LEAST_STALL_WIDTH) for lane in _stall_lanes(stalls, colours)]
    for title, spans, least_width in lanes:
        y += _ROW_HEIGHT
        shapes += [label(0, y, title), box(0, y + 5, WIDTH, _BAR_HEIGHT, OTHERS, 0.08)]
        shapes += _bars(spans, scale, y + 5, least_width)
    y += _ROW_HEIGHT
    if any(process.memory for process in processes):
        shapes += _memory(processes, scale, y)
        y += _MEMORY_HEIGHT + 5
    else:
        y -= _BAR_HEIGHT
    step_ms = tick_step_ms(scale.length_ms)

    def clock(epoch_ms: int) -> str:
        form = "%b %d" if epoch_ms % DAY_MS == 0 else "%H:%M" + ":%S" * (step_ms < 60_000)
        return _time(epoch_ms).strftime(form)

    shapes += time_axis(*scale, y, clock)
    y += 2 * LINE_HEIGHT
    shapes.append(label(0, y, f"Time in UTC, from {_time(start_ms):%Y-%m-%d %H:%M:%S}"))
    return timeline_svg("timeline of the recording", y + 6, shapes)


def _time(epoch_ms: float) -> datetime:
    return datetime.fromtimestamp(epoch_ms / 1000, UTC)


def _wait_lanes(processes: Sequence[ObservedProcess]) -> Iterator[tuple[str, list[_Span]]]:
    if len(processes) > 1:
        runs = [_Span(p.started_epoch_ms, p.length_ms, _REST) for p in processes]
        yield f"DSH was recorded: {len(processes)} processes", runs
    for title, kinds in _WAIT_LANES.items():
        waits = [(p, wait) for p in processes for wait in p.trace.waits if wait.kind in kinds]
        if waits:
            spans = [span for p, wait in waits for span in _parts(p.started_epoch_ms, wait)]
            yield f"{title}: {len(waits):,}", spans


def _parts(process_epoch_ms: float, wait: Wait) -> Iterator[_Span]:
    parts = [(wait.ms - wait.compaction_ms, _WAIT), (wait.compaction_ms, _THEIRS["model"])]
    parts += [(wait.theirs_ms.get(whose, 0), colour) for whose, colour in _THEIRS.items()]
    at_ms = process_epoch_ms + (wait.at_ms or 0)
    end_ms = at_ms + (wait.total_ms or wait.ms)
    for ms, colour in (*parts, (end_ms - at_ms, _REST)):
        if (shown_ms := min(ms, end_ms - at_ms)) > 0:
            yield _Span(at_ms, shown_ms, colour)
            at_ms += shown_ms


def _stall_lanes(
    stalls: Sequence[FoundStall], colours: Mapping[str, str]
) -> Iterator[tuple[str, list[_Span]]]:
    lanes: dict[str, list[_Span]] = defaultdict(list)
    for stall in stalls:
        who, colour = "other plugins" if stall.plugin else NO_PLUGIN, OTHERS
        if stall.plugin and stall.plugin.package in colours:
            who, colour = stall.plugin.package, colours[stall.plugin.package]
        is_later = stall.share is not None and 2 * stall.share.background_ms > stall.ms
        at_ms = (stall.wait.at_ms or 0) + stall.wait.ms * is_later
        lanes[who].append(_Span(stall.process.started_epoch_ms + at_ms, stall.ms, colour))
    for who, spans in lanes.items():
        longest = "up to " * (len(spans) > 1) + duration(max(span.ms for span in spans))
        yield f"{count(len(spans), 'stall')} of {longest}: {who}", spans


def _bars(spans: Sequence[_Span], scale: _Scale, y: int, least_width: int) -> Iterator[Markup]:
    """Each pixel gets the colour that fills most of it, so a day draws no more than a minute."""
    shares: dict[int, Counter[str]] = defaultdict(Counter)
    for span in spans:
        left = min(scale.x(span.epoch_ms), WIDTH - least_width)
        right = left + WIDTH * span.ms / scale.length_ms
        for pixel in range(int(left), min(max(round(right), int(left) + least_width), WIDTH)):
            shares[pixel][span.colour] += round(
                1e9 * max(min(right, pixel + 1) - max(left, pixel), 0)
            )
    colours = {pixel: share.most_common(1)[0][0] for pixel, share in shares.items()}
    for colour, run in groupby(range(WIDTH), colours.get):
        if colour:
            pixels = list(run)
            yield box(pixels[0], y, len(pixels), _BAR_HEIGHT, colour)


def _memory(processes: Sequence[ObservedProcess], scale: _Scale, y: int) -> Iterator[Markup]:
    lines = [_peaks_mib(process, scale) for process in processes]
    most_mib = max(mib for peaks_mib in lines for mib in peaks_mib.values()) or 1
    yield label(0, y, f"Resident memory, from 0 to {mebibytes(most_mib)}")
    yield box(0, y + 5, WIDTH, _MEMORY_HEIGHT, OTHERS, 0.08)
    for peaks_mib in lines:
        points = [
            f"{pixel},{y + 5 + _MEMORY_HEIGHT * (1 - mib / most_mib):.1f}"
            for pixel, mib in sorted(peaks_mib.items())
        ]
        yield Markup(  # With its first point twice, a lone reading is a dot.
            '<polyline points="{}" fill="none" stroke="{}" stroke-width="2" '
            'stroke-linecap="round" stroke-linejoin="round"/>'
        ).format(" ".join(points[:1] + points), _WAIT)


def _peaks_mib(process: ObservedProcess, scale: _Scale) -> dict[int, float]:
    """The most at each pixel. Readings are far apart, so the peak of each wait counts as one."""
    readings: list[tuple[float, float]] = [(r.at_ms, r.rss_mib) for r in process.memory]
    readings += [((w.at_ms or 0) + w.ms, w.peak_mib) for w in process.trace.waits if w.peak_mib]
    peaks_mib: dict[int, float] = defaultdict(float)
    for at_ms, mib in readings:
        pixel = round(scale.x(process.started_epoch_ms + at_ms))
        peaks_mib[pixel] = max(peaks_mib[pixel], mib)
    return peaks_mib

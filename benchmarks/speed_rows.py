"""The timings of the speed table as Markdown: every row, and the headlines with their aims."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from statistics import median
from typing import NamedTuple

from dshlab.text import duration, number

ONE_CORE = ", one core"
PEER = "peer: "
COLUMNS = (
    "| Input | What | Library (ms) | x floor | Command (ms) | x floor | Peak (MiB) |",
    "|---|---|--:|--:|--:|--:|--:|",
)


@dataclass
class Timings:
    call_ms: list[float] = field(default_factory=list)
    command_ms: list[float] = field(default_factory=list)
    peak_mib: float | None = None
    failed: bool = False


Table = dict[str, dict[str, Timings]]  # By input and job.


def table_rows(label: str, timings: dict[str, Timings]) -> Iterator[str]:
    floor = timings.get("decompression") or timings.get("bare harness") or Timings()
    if not timings:
        yield f"| **{label}** | out of time | | | | | |"
    for position, (name, timed) in enumerate(timings.items()):
        cells = []
        for values_ms in (timed.call_ms, timed.command_ms):
            if timed.failed or not values_ms:
                cells += ["failed" * timed.failed, ""]
            else:
                time_ms = median(values_ms)
                ratio = number(time_ms / median(floor.call_ms)) if floor.call_ms else ""
                cells += [number(time_ms), ratio]
        peak = number(timed.peak_mib) if timed.peak_mib else ""
        yield f"| {' | '.join(['' if position else f'**{label}**', name, *cells, peak])} |"


# Each of these raises if a timing is missing or failed, so that no headline can claim it.
def _passed(table: Table, label: str, job: str) -> Timings:
    if table[label][job].failed:
        raise LookupError(job)
    return table[label][job]


def _call_ms(table: Table, label: str, job: str) -> float:
    return median(_passed(table, label, job).call_ms)


def _command_ms(table: Table, label: str, job: str) -> float:
    return median(_passed(table, label, job).command_ms)


def _call_floors(table: Table, label: str, job: str) -> float:
    return _call_ms(table, label, job) / _call_ms(table, label, "decompression")


def _command_floors(table: Table, label: str, job: str) -> float:
    return _command_ms(table, label, job) / _call_ms(table, label, "decompression")


def _against_a_tenth(table: Table, label: str, job: str) -> float:
    return _call_ms(table, label, job) / _call_ms(table, label.replace("10M", "1M"), job)


def _peak_mib(table: Table, label: str, job: str) -> float:
    if (peak_mib := _passed(table, label, job).peak_mib) is None:
        raise LookupError(job)
    return peak_mib


def _lead_over_peers(table: Table, _: str, job: str) -> float:
    return min(
        _command_ms(table, label, name) / _command_ms(table, label, job)
        for label, timings in table.items()
        for name, timed in timings.items()
        if name.startswith(PEER) and timed.command_ms and not timed.failed
    )


class _Headline(NamedTuple):
    jobs: str
    label: str
    how: str
    figure: Callable[[Table, str, str], float]
    unit: str
    at_most: float | None = None
    at_least: float | None = None


_READING, _V0, _V4 = "meter trace scan", "v0, 1M seq", "v4, 1M seq"
_HOME = "v0, 5,343 sessions"
_HEADLINES = (
    _Headline("meter trace", _V0, "library", _call_floors, "x floor", 1.5),
    _Headline("meter trace", _V4, "command", _command_floors, "x floor", 1.5),
    _Headline("scan", _V0, "library", _call_floors, "x floor", 2),
    _Headline("scan", _V4, "library", _call_floors, "x floor", 2),
    _Headline("scan", _HOME, "library", _call_floors, "x floor", 2),
    _Headline(_READING, "v0, 10M seq", "against 1M seq", _against_a_tenth, "x", 12),
    _Headline(_READING, f"export of {_V0}", "library", _call_floors, "x floor", 2),
    _Headline(_READING, "v0, 10k seq", "command", _command_ms, "ms"),
    _Headline("scan", "any", "lead over the closest peer", _lead_over_peers, "x", at_least=2),
    _Headline("repair", f"{_V4}, damaged early", "command", _command_floors, "x floor", 4),
    _Headline("replay", _V0, "command", _command_floors, "x floor", 20),
    _Headline("replay", _V4, "peak memory", _peak_mib, "MiB", 400),
    _Headline("blame", "v0, 500k seq, in the harness", "command", _command_ms, "ms"),
)


def headline_rows(table: Table) -> Iterator[str]:
    yield "| What | Input | How | Measured | Aim | Met |\n|---|---|---|--:|--:|---|"
    for line in _HEADLINES:
        jobs = line.jobs.split()
        try:
            cells = _cells(line, list(map(partial(line.figure, table, line.label), jobs)))
        except (LookupError, ValueError):
            cells = ["not measured", "", ""]
        what = ", ".join(f"`{job}`" for job in jobs)
        yield f"| {' | '.join([what, line.label, line.how, *cells])} |"


def _cells(line: _Headline, figures: list[float]) -> list[str]:
    if line.unit == "ms":
        shown = ", ".join(duration(float(f"{figure:.2g}")) for figure in figures)
    else:
        shown = f"{', '.join(map(number, figures))} {line.unit}"
    if line.at_most:
        aim, is_met = f"at most {line.at_most}", max(figures) <= line.at_most
    elif line.at_least:
        aim, is_met = f"at least {line.at_least}", min(figures) >= line.at_least
    else:
        return [shown, "", ""]
    return [shown, aim, "yes" if is_met else "**no**"]

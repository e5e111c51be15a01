"""The summary in words and tables, the same in the terminal and in the report."""

from collections.abc import Sequence
from typing import NamedTuple

from dshlab.report.time_use import PARTS, TimeUse
from dshlab.text import count, duration, number, percent, printable, shell_word

TIMELINE_FILE = "turns.trace.json"
PART_NAMES = {
    "dsh": "DSH and plugins",
    "model": "the model",
    "tools": "tools",
    "compaction": "compaction",
}
PHASE_NAMES = {"prestep": "preStep", "between_steps": "between steps", "first_token": "first token"}


class Listing(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


def span(ms: float | None) -> str | None:
    if ms is None:
        return None
    if ms >= 7_200_000:
        return f"{number(ms / 3_600_000)} h"
    return f"{number(ms / 60_000)} min" if ms >= 120_000 else duration(ms)


def largest_part(use: TimeUse) -> str:
    return max(use.parts_ms, key=use.parts_ms.__getitem__)


def headline(use: TimeUse) -> str:
    turns = f"{count(use.turns, 'turn')} in {count(len(use.sessions), 'session')}"
    if not use.wait_ms:
        return f"No time was measured: {turns}."
    part = largest_part(use)
    return (
        f"{turns} took {'at least ' * bool(use.cut_turns)}{span(use.wait_ms)}. The largest part "
        f"went to {PART_NAMES[part]}: {percent(use.parts_ms[part] / use.wait_ms)}."
    )


def not_counted(use: TimeUse) -> list[str]:
    notes = []
    if use.approval_ms:
        notes.append(f"Not counted: {span(use.approval_ms)} in which DSH waited for you.")
    if use.cut_turns:
        cut = count(use.cut_turns, "turn")
        notes.append(f"Counted only up to the last event: {cut}, killed or still open.")
    if use.stalled_turns:
        stalled = count(use.stalled_turns, "turn")
        notes.append(
            f"{stalled} stalled before the first step. `dshlab blame` looks for the cause."
        )
    return notes


def growth_notes(use: TimeUse) -> list[str]:
    growing = [trend for trend in use.trends if trend.grows]
    if not growing:
        return []
    worst = growing[0]
    return [
        f"The time between steps grows in {count(len(growing), 'session')}, by most from "
        f"{span(worst.early_ms)} to {span(worst.late_ms)}. Plugins run there.",
        f"To look for the cause, run: dshlab blame {shell_word(printable(worst.session_id))}",
    ]


def parts(use: TimeUse) -> Listing:
    rows = []
    for part, ms in use.parts_ms.items():
        within = [
            f"{PHASE_NAMES.get(phase, phase)} {span(use.phases_ms[phase])}"
            for phase in PARTS[part]
            if phase != part and use.phases_ms[phase]
        ]
        rows.append([PART_NAMES[part], span(ms), percent(ms / use.wait_ms), ", ".join(within)])
    return Listing(["where", "time", "share", "of which"], rows)


def tools(use: TimeUse) -> Listing:
    rows = [
        [t.name, t.calls, *map(span, (t.total_ms, t.median_ms, t.longest_ms)), t.unfinished]
        for t in use.tools
    ]
    return Listing(["slowest tools", "calls", "total", "median", "longest", "unfinished"], rows)


def models(use: TimeUse) -> Listing:
    rows = []
    for each in use.models:
        misses = f"{each.cache_misses:,} of {each.cache_chances:,}" if each.cache_chances else None
        name = f"{each.model} ({each.provider})" if each.provider else each.model
        rows.append([name, each.steps, span(each.first_token_ms), each.tokens_per_s, misses])
    return Listing(["model", "steps", "first token", "tokens/s", "cache misses"], rows)


def sessions(use: TimeUse) -> Listing:
    rows = [
        [id_, span(sum(parts_ms.values())), *map(span, parts_ms.values())]
        for id_, parts_ms in use.sessions.items()
    ]
    return Listing(["longest sessions", "time", "DSH", "model", "tools", "compaction"], rows)

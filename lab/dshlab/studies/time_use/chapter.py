"""The chapter on where the time went."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from dshlab.report.document import Answer, Block, Chapter, Figure, Table, Text
from dshlab.report.plotting import BLUE, GREEN, ORANGE, PINK, legend_below
from dshlab.report.time_use import FEWEST_GAPS, NOTICEABLE_RISE_MS, PARTS, TimeUse, summarise
from dshlab.studies.time_use import wording
from dshlab.studies.time_use.records import TIME_USE
from dshlab.studies.time_use.trace_events import trace_events
from dshlab.text import count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_COLOURS = {"dsh": ORANGE, "model": BLUE, "tools": GREEN, "compaction": PINK}
_MOST_ROWS = 20
_CAPTIONS = {
    wording.tools: "Calls that ran side by side each count in full.",
    wording.models: "The first token is a median. A cache miss is a step that found under half "
    "of the last prompt in the cache, with no compaction between them.",
    wording.sessions: "DSH includes its plugins.",
}
_METHOD = (
    "All times are the differences between times in the logs. Nothing was run. A subagent's turns "
    "count in its own session, and again as a tool call of its parent. "
    f"To see every step, open `{wording.TIMELINE_FILE}` in Perfetto."
)


def chapter(directory: Path) -> Chapter:
    records = TIME_USE.require(directory)
    use = summarise(
        [turn for session in records.rows for turn in session.turns],
        [step for session in records.rows for step in session.steps],
        [run for session in records.rows for run in session.tools],
    )
    notes = [wording.headline(use), *wording.not_counted(use)]
    if unread := records.settings.unreadable_logs:
        notes.append(f"{count(unread, 'log')} could not be read.")
    name = wording.PART_NAMES[wording.largest_part(use)] if use.wait_ms else "not measured"
    answers = [Answer("Where did the time go?", name, " ".join(notes)), _growth_answer(use)]
    sources = [records.settings.source]
    findings: list[Block] = []
    for listing, caption in _CAPTIONS.items():
        columns, rows = listing(use)
        if len(rows) > _MOST_ROWS:
            caption += f" These are the first {_MOST_ROWS} of {len(rows):,}."
        if rows:
            findings.append(Table(columns, rows[:_MOST_ROWS], caption, sources))
    lead = None
    if use.wait_ms:
        findings.insert(0, Table(*wording.parts(use), "The sum of all turns.", sources))
        caption = "The phases of all turns, without the waits for you."
        lead = Figure("time-use", partial(_draw, use), caption, sources, 3.2)
    files = {wording.TIMELINE_FILE: trace_events(records.rows)}
    title = "Where the time went"
    return Chapter(title, records, answers, findings, [Text(_METHOD)], lead=lead, files=files)


def _growth_answer(use: TimeUse) -> Answer:
    question = "Does the time between steps grow with the session?"
    if notes := wording.growth_notes(use):
        return Answer(question, "Yes", notes[0], "bad", action=notes[1])
    if not use.trends:
        return Answer(question, "Not measured", f"No session has {FEWEST_GAPS} gaps between steps.")
    tested = count(len(use.trends), "session")
    text = f"In {tested} with enough steps, no steady rise reached {NOTICEABLE_RISE_MS} ms."
    return Answer(question, "No clear growth", text)


def _draw(use: TimeUse, axes: "Axes") -> None:
    for part, phases in PARTS.items():
        times_ms = [use.phases_ms[phase] for phase in phases]
        bars = axes.barh(
            [wording.PHASE_NAMES.get(phase, phase) for phase in phases],
            [100 * ms / use.wait_ms for ms in times_ms],
            color=_COLOURS[part],
            label=wording.PART_NAMES[part],
        )
        axes.bar_label(bars, [str(wording.span(ms)) for ms in times_ms], padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.15)
    axes.set_xlabel("share of the time (%)")
    legend_below(axes, len(PARTS))

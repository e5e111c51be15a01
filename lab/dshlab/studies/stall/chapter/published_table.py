"""The published table beside our nearest arms: what did cause that stall, as far as we can say."""

from collections.abc import Iterator

from dshlab.report.document import Block, Heading, Table, Text
from dshlab.scanning.turn_csv import read_turns_csv
from dshlab.scanning.turn_csv.sheet import read_sheet
from dshlab.stats.wait import Wait
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import Match, PublishedRow, TableFit
from dshlab.studies.stall.chapter.words import LABEL
from dshlab.studies.stall.records import CAUSES, Step
from dshlab.tables import PUBLISHED_CREDIT, PUBLISHED_TURNS

# The report gives these in its text, without saying before which of its compacted turns.
_COLD_COMPACT = Wait(1_013), "began after 1,013 and 1,117 ms"
_KIND: dict[Step, str] = {
    "cold": "cold",
    "warm": "warm",
    "after-compact": "just compacted",
    "compact": "cold `/compact`",
}


def read_rows() -> list[PublishedRow]:
    names = ("state", "just_compacted", "as_published")
    extra = read_sheet(PUBLISHED_TURNS, names, (), names[:1]).columns
    rows = []
    for index, turn in enumerate(read_turns_csv(PUBLISHED_TURNS)):
        step: Step = "warm" if turn.state == "warm" else "cold"
        step = "after-compact" if extra["just_compacted"][index] == "1" else step
        wait = Wait.of_turn(turn.prestep_ms, turn.lower_bound_ms)
        rows.append(PublishedRow(step, (turn.seq,), wait, extra["as_published"][index]))
    compacted_at = tuple(row.seqs[0] for row in rows if row.step == "after-compact")
    return [*rows, PublishedRow("compact", compacted_at, *_COLD_COMPACT)]


def blocks(observed: Observed, table_fit: TableFit) -> Iterator[Block]:
    shown = [c for c in CAUSES if table_fit.count(c, "untested") < len(table_fit.rows)]
    if not shown:
        return
    rules = observed.design.rules
    yield Heading("What did cause the published stall")
    tallies = "; ".join(
        f"the {LABEL[cause]} fits {table_fit.count(cause, 'fits')} and misses "
        f"{table_fit.misfits(cause)}"
        for cause in shown
    )
    best = f"The {LABEL[table_fit.best]} fits best." if table_fit.best else "None leads clearly."
    yield Text(
        f"This study cannot say. Of the report's {len(table_fit.rows)} observations, {tallies}. "
        f"{best} A fit is a lead, not proof: that log is private, its surface size is unknown, "
        "the user's plugins were not run, and the machine was another."
    )
    yield Table(
        ["seq", "turn", "published", *(LABEL[cause] for cause in shown)],
        [
            [
                row.seqs[0] if len(row.seqs) == 1 else None,
                _KIND[row.step],
                row.as_published,
                *(_cell(table_fit.matches[cause][index]) for cause in shown),
            ]
            for index, row in enumerate(table_fit.rows)
        ],
        f"Each row beside our arm of the nearest size, with {observed.design.anchor.surface_nodes} "
        f"surface nodes before any compaction. It fits if it is within a factor of "
        f"{rules.fits_within_factor:g}. A much smaller arm counts only as a lower bound. Most arms "
        f"at other sizes than {observed.design.anchor.seq:,} ran once. {PUBLISHED_CREDIT}",
        ["published by others", "measured here"],
    )


def _cell(match: Match) -> str:
    if match.fit == "untested" or match.wait is None or match.seq is None:
        return "untested"
    return f"{match.fit}: {match.wait.text()} at {match.seq / 1000:.0f}k"

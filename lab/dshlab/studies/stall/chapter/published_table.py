"""The published table beside our nearest arms: what did cause that stall, as far as we can say."""

from collections.abc import Iterator
from typing import NamedTuple

from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.diagnosis.tracing.turn_csv.sheet import read_sheet
from dshlab.report.document import Block, Heading, Table, Text
from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.published import Match, PublishedRow, TableFit
from dshlab.studies.stall.records import Cause, Step
from dshlab.studies.stall.words import LABEL
from dshlab.tables import PUBLISHED_CREDIT, PUBLISHED_TURNS
from dshlab.text import count

# The report gives these in its text, without saying before which of its compacted turns.
_COLD_COMPACT = Length(1_013), "began after 1,013 and 1,117 ms"
_KIND: dict[Step, str] = {
    "cold": "cold",
    "warm": "warm",
    "after-compact": "just compacted",
    "compact": "cold `/compact`",
}


class Suspect(NamedTuple):
    """A real plugin that one of ours imitates."""

    name: str
    read: str
    unproven: str


SUSPECTS: dict[Cause, Suspect] = {
    "read-event-habit": Suspect(
        "dsh-vision-router 2.2.0",
        "It makes two passes over the surface, and calls `readEvent` for each node. Two users "
        "report a freeze from this, and 2.2.1 fixes it (ysr666/dsh-vision-router#497, #524).",
        "The user had this plugin, but gave no version. We did not run 2.2.0.",
    ),
    "remote-call-habit": Suspect(
        "hindsight-coding-agents 0.4.1",
        "On a first prompt, it waits for its server for up to 25 s.",
        "The user had this plugin. Nothing shows that its server was slow.",
    ),
    "quadratic-meter-habit": Suspect(
        "dsh-tavern",
        "It rebuilt the event list inside the token meter's replay. One first turn took 3.5 "
        "minutes (flizzywine/dsh-tavern#60).",
        "The user did not name this plugin.",
    ),
}


def read_rows() -> list[PublishedRow]:
    names = ("state", "just_compacted", "as_published")
    extra = read_sheet(PUBLISHED_TURNS, names, (), names[:1]).columns
    rows = []
    for index, turn in enumerate(read_turns_csv(PUBLISHED_TURNS)):
        step: Step = "warm" if turn.state == "warm" else "cold"
        step = "after-compact" if extra["just_compacted"][index] == "1" else step
        wait = Length.of_turn(turn.prestep_ms, turn.lower_bound_ms)
        rows.append(PublishedRow(step, (turn.seq,), wait, extra["as_published"][index]))
    compacted_at = tuple(row.seqs[0] for row in rows if row.step == "after-compact")
    return [*rows, PublishedRow("compact", compacted_at, *_COLD_COMPACT)]


def suspects(table_fit: TableFit) -> Iterator[Block]:
    shown = [cause for cause in SUSPECTS if cause in _tested(table_fit)]
    if not shown:
        return
    yield Heading("What caused the 16 s stall in the public report")
    yield Text(_best_fit(table_fit))
    yield Table(
        ["suspect", "what we read", "what this study ran", "what is not proven"],
        [
            [name, read, f"Our {LABEL[cause]}. {_tally(table_fit, cause)}", unproven]
            for cause in shown
            for name, read, unproven in [SUSPECTS[cause]]
        ],
        f"The report has {len(table_fit.rows)} observations. A fit is a lead, and not proof: the "
        "log is private, its surface is unknown, and the machine was another.",
        ["published by others", "measured here"],
    )
    yield Text(f"DSH with no plugin was tried too. {_tally(table_fit, 'stock')}")


def rows_beside_ours(observed: Observed, table_fit: TableFit) -> Iterator[Block]:
    if not (shown := _tested(table_fit)):
        return
    anchor, rules = observed.design.anchor, observed.design.rules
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
        f"Each published row beside our run of the nearest size, with {anchor.surface_nodes} "
        f"surface nodes before any compaction. It fits if it is within a factor of "
        f"{rules.fits_within_factor:g}. A much smaller run counts only as a lower bound. A server "
        "can take any time up to the plugin's limit, so that fit is a weak one. Most sizes other "
        f"than {anchor.seq:,} ran once. {PUBLISHED_CREDIT}",
        ["published by others", "measured here"],
    )


def _best_fit(table_fit: TableFit) -> str:
    text = "That is not proven, because we could not run that user's log or plugins."
    if (best := table_fit.best) is None:
        return f"{text} No cause that was tried fits the report clearly better than the others."
    text += f" The {LABEL[best]} fits the report best."
    if best in SUSPECTS:
        text += f" So the leading suspect is {SUSPECTS[best].name}, which works in the same way."
    return text


def _tested(table_fit: TableFit) -> list[Cause]:
    return [c for c in table_fit.matches if table_fit.count(c, "untested") < len(table_fit.rows)]


def _tally(table_fit: TableFit, cause: Cause) -> str:
    untested = table_fit.count(cause, "untested")
    return (
        f"It fits {count(table_fit.count(cause, 'fits'), 'observation')} "
        f"and misses {table_fit.misfits(cause)}"
        + f", with {untested} not tested" * bool(untested)
        + "."
    )


def _cell(match: Match) -> str:
    if match.fit == "untested" or match.wait is None:
        return "not tested"
    if match.seq is None:
        return f"{match.fit}: at most {match.wait.text(2)}"
    return f"{match.fit}: {match.wait.text(2)} at {match.seq / 1000:.0f}k"

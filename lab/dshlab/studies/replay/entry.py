"""The replay timer, on one log or across the size ladder."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from dshlab.diagnosis.tracing.turn_csv import read_turns_csv
from dshlab.display import Tabular
from dshlab.log.discovery import Paths, find_logs, resolve_log
from dshlab.log.errors import LabWarning, LogError
from dshlab.log.files import stored_bytes
from dshlab.log.text import LogText
from dshlab.records.folder import results_folder
from dshlab.scratch import scratch_folder
from dshlab.stats.verdict import RULE
from dshlab.studies.replay.analysis import ReplayAnalysis
from dshlab.studies.replay.measuring import describe, time_replays
from dshlab.studies.replay.pyperf_export import write_suite
from dshlab.studies.replay.records import REPLAY, ReplaySettings, ReplayTiming, SeenTurn, TimedLog
from dshlab.synth.corpora import ladder
from dshlab.tables import FIELD_TURNS, PUBLISHED_TURNS
from dshlab.text import printable

if TYPE_CHECKING:
    from dshlab.report.trace import Trace

SEED = 1
_CONTROL_RUNG = 2
_STEADY_FROM_EVENTS = 500_000  # So long a replay varies little from one process to the next.


@dataclass(frozen=True)
class Replay(Tabular):
    events: int
    load_ms: float | None
    cold_ms: float | None
    warm_ms: float | None
    expanded: bool
    cold_turns: int  # Those of the log's own that have a warm turn to be set against.
    cold_excess_ms: float | None
    share: float | None
    verdict: str
    reason: str
    report: Path | None


def time_replay(
    log: Path | str, *, expanded: bool = False, quick: bool = False, out: Path | str | None = None
) -> Replay:
    """Time a log's cold and warm replay, and set it against the log's own preSteps.

    With `expanded`, walk every event as the harness does. With `out`, keep records and a report.
    """
    path = resolve_log(log)
    timed, own_turns = describe(path, "user")
    turns = [SeenTurn("user", turn) for turn in own_turns]
    blocks = 3 if quick or timed.events >= _STEADY_FROM_EVENTS else 5
    settings = ReplaySettings(blocks, 3, SEED, quick, RULE)
    report = None
    with scratch_folder() as scratch, results_folder(out or scratch, "replay") as folder:
        analysis = _record(folder, settings, [(timed, path)], turns, expanded)
        if out:
            from dshlab.studies.reporting import build_report  # matplotlib is slow to import.

            report = build_report(folder).html
    walk = "-expanded" if expanded else ""
    compared = next(iter(analysis.comparisons()), None)
    judged = compared and compared.judged
    return Replay(
        events=timed.events,
        load_ms=analysis.median_ms(timed, "load"),
        cold_ms=analysis.median_ms(timed, f"cold{walk}"),
        warm_ms=analysis.median_ms(timed, f"warm{walk}"),
        expanded=expanded,
        cold_turns=compared.cold_turns if compared else 0,
        cold_excess_ms=judged.excess_ms.value if judged and judged.excess_ms else None,
        share=judged.share.value if judged and judged.share else None,
        verdict=judged.verdict if judged else "inconclusive",
        reason=judged.reason if judged else "the log has no turns",
        report=report,
    )


def record_replay_study(folder: Path, quick: bool, logs: Paths, own: "Trace") -> None:
    """Time the ladder and the largest of the user's logs, whose turns are in `own`."""
    turns = [
        *(SeenTurn("published", turn) for turn in read_turns_csv(PUBLISHED_TURNS)),
        *(SeenTurn("field", turn) for turn in read_turns_csv(FIELD_TURNS)),
        *(SeenTurn("user", turn) for turn in own.turns),
    ]
    blocks, values = (3, 2) if quick else (8, 3)
    settings = ReplaySettings(blocks, values, SEED, quick, RULE, len(own.unreadable))
    with scratch_folder() as scratch:
        paths = [corpus.build(scratch) for corpus in ladder(quick)]
        timed = [(describe(path, "ladder")[0], path) for path in paths]
        rung, path = timed[_CONTROL_RUNG]
        timed.append((msgspec.structs.replace(rung, name="control", role="control"), path))
        if logs:
            timed += _largest_of_each_format(logs, 1 if quick else 2)
        _record(folder, settings, timed, turns, expanded=True)


def _largest_of_each_format(logs: Paths, how_many: int) -> list[tuple[TimedLog, Path]]:
    chosen: dict[str, tuple[TimedLog, Path]] = {}
    with warnings.catch_warnings(action="ignore", category=LabWarning):  # `trace` has warned.
        for path in sorted(find_logs(logs), key=stored_bytes, reverse=True):
            try:
                header = LogText(path).header
                if sum(log.format == header.version for log, _ in chosen.values()) < how_many:
                    name = f"{header.id} (yours, v{header.version})"
                    chosen.setdefault(name, (describe(path, "user", name)[0], path))
            except LogError:
                continue
    return list(chosen.values())


def _record(
    folder: Path,
    settings: ReplaySettings,
    logs: Sequence[tuple[TimedLog, Path]],
    turns: Sequence[SeenTurn],
    expanded: bool,
) -> ReplayAnalysis:
    with REPLAY.create(folder, settings) as save:
        for log, _ in logs:
            save(log)
        for turn in turns:
            save(turn)
        for timing in time_replays(logs, settings, expanded):
            save(timing)
    records = REPLAY.require(folder)
    runs_ms = [
        (printable(f"{row.operation} {row.name}"), row.values_ms)
        for row in records.of(ReplayTiming)
    ]
    write_suite(folder / "replay.pyperf.json", records.machine, runs_ms)
    return ReplayAnalysis(records.rows)

"""The chapter on the replay hypothesis."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from dshlab.report.document import Answer, Block, Chapter, Figure, Source, Table, Text
from dshlab.report.presteps import plot_presteps
from dshlab.studies.replay.analysis import ReplayAnalysis, ReplayShare
from dshlab.studies.replay.figures import SERIES, plot_growth
from dshlab.studies.replay.records import REPLAY, Origin, ReplaySettings
from dshlab.tables import FIELD_CREDIT, PUBLISHED_CREDIT
from dshlab.text import count, number

_SOURCE: dict[Origin, Source] = {
    "published": "published by others",
    "field": "from field logs",
    "user": "from your logs",
}
_OWNER = {"field": "field logs", "user": "your logs"}
_NOT_THE_HARNESS = (
    "A Python replay is not the harness's own: this tests the fold itself, not the way that the "
    "harness calls it, which `dshlab reproduce stall` times."
)


def chapter(directory: Path) -> Chapter:
    records = REPLAY.require(directory)
    analysis = ReplayAnalysis(records.rows)
    answers = list(_answers(analysis)) or [
        Answer("Does the replay cause the stall?", "inconclusive", "Nothing was timed yet.")
    ]
    findings = [*_timings(analysis), *_presteps(analysis), *_shares(analysis)]
    method = list(_method(analysis, records.settings))
    return Chapter("The replay hypothesis", records, answers, findings, method)


def _answers(analysis: ReplayAnalysis) -> Iterator[Answer]:
    if stall := analysis.published_stall():
        turn, replay_ms, judged = stall
        share = f": {judged.share.text(100, '%')} of the cold excess" if judged.share else ""
        yield Answer(
            "Does the token meter's replay cause the stall?",
            judged.verdict,
            f"Replaying {turn.seq:,} events takes {number(median(replay_ms))} ms here, against "
            f"the published stall of {number(turn.prestep_ms or 0)} ms{share}. {_NOT_THE_HARNESS}",
        )
    for compared in analysis.comparisons():
        if compared.origin == "user":
            question = f"Does a bare replay explain the cold turns in your v{compared.format} logs?"
            caveat = "" if stall else f" {_NOT_THE_HARNESS}"
            yield Answer(question, compared.judged.verdict, _evidence(compared) + caveat)


def _evidence(compared: ReplayShare) -> str:
    judged = compared.judged
    turns = f"{count(compared.cold_turns, 'cold turn')} could be set against warm ones"
    if not (judged.share and judged.excess_ms):
        return f"{turns}: {judged.reason}."
    return (
        f"{turns}. They take {judged.excess_ms.text(unit=' ms')} longer, of which the replay is "
        f"{judged.share.text(100, '%')}: {judged.reason}."
    )


def _timings(analysis: ReplayAnalysis) -> Iterator[Block]:
    if len(analysis.ladder) > 1:
        yield Figure(
            "replay-growth",
            partial(plot_growth, analysis=analysis),
            "Replay time against size, on constructed v0 logs. Each point is one process; lines "
            "are fits of a fixed and a per-event cost, with their intervals.",
            ["measured here"],
        )
    if logs := [log for log in analysis.logs if log.role != "control"]:
        yield Table(
            ["log", "seq", *(f"{label} (ms)" for label, _, _ in SERIES.values())],
            [
                [
                    g.name if g.role == "user" else "generated",
                    g.events,
                    *(analysis.median_ms(g, name) for name in SERIES),
                ]
                for g in logs
            ],
            "Medians over processes. The replay times leave loading out.",
            ["measured here"],
        )
    fits = {
        label: analysis.growth(name) for name, (label, _, _) in SERIES.items() if name != "warm"
    }
    rows = [
        [
            label,
            fit.exponent.text(),
            fit.exponent_large.text(),
            fit.fixed_ms.text(),
            fit.per_item_ms.text(1e6),
            " ".join(f"{residual:+.0%}" for residual in fit.residuals),
        ]
        for label, fit in fits.items()
        if fit
    ]
    if rows:
        yield Table(
            ["growth of", "exponent", "larger half", "fixed (ms)", "per seq (ns)", "residuals"],
            rows,
            "An exponent of 1 is linear growth. Residuals are those of the line, by rising size; "
            "a replay also reassembles its log's last reply, whose length varies.",
            ["measured here"],
        )


def _presteps(analysis: ReplayAnalysis) -> Iterator[Block]:
    by_origin = analysis.turns()
    for (origin, version), turns in by_origin.items():
        shown = [turn for turn in turns if turn.state in ("cold", "warm")]
        if origin == "published" or not shown:
            continue
        published = by_origin.get(("published", 0), []) if origin == "field" else []
        replay = [
            (log.events, time_ms)
            for log in analysis.ladder
            if log.format == version and (time_ms := analysis.median_ms(log, "cold-expanded"))
        ]
        sources = [_SOURCE[origin]]
        if published:
            sources.append(_SOURCE["published"])
        if replay:
            sources.append("measured here")
        unreturned = sum(turn.prestep_ms is None for turn in shown)
        sessions = len({turn.session_id for turn in shown})
        yield Figure(
            f"presteps-{origin}-v{version}",
            partial(plot_presteps, turns=shown, published=published, replay=replay),
            f"Cold against warm preStep in {_OWNER[origin]}: {count(len(shown), 'recorded turn')} "
            f"of {count(sessions, 'session')} in format v{version}, {unreturned} with no step."
            + (" The published session ran on another machine." if published else ""),
            sources,
            height_inches=4.2,
        )


def _shares(analysis: ReplayAnalysis) -> Iterator[Block]:
    compared = analysis.comparisons()
    rows = [
        [
            f"{_OWNER[each.origin]}, v{each.format}",
            each.cold_turns,
            each.sessions,
            each.judged.excess_ms and each.judged.excess_ms.text(),
            each.replay_ms,
            each.judged.share and each.judged.share.text(100, "%"),
            f"{each.judged.verdict}: {each.judged.reason}",
        ]
        for each in compared
    ]
    if rows:
        yield Table(
            ["turns from", "cold", "sessions", "excess (ms)", "replay (ms)", "share", "verdict"],
            rows,
            "The Python replay's share of the cold excess, in sessions with cold and warm turns.",
            [*dict.fromkeys(_SOURCE[each.origin] for each in compared), "measured here"],
        )


def _method(analysis: ReplayAnalysis, settings: ReplaySettings) -> Iterator[Block]:
    quick = " This was a quick run, with few repeats." if settings.quick else ""
    yield Text(
        "The preStep is the time from `turn/start` to the first `step/start`. A cold replay folds "
        "a loaded log into a new meter and measures it; a warm one asks a meter that is up to "
        "date. Over packed rows a run of deltas is one item; event by event is the harness's walk. "
        f"{count(settings.blocks, 'block')} ran each log once, in random order (seed "
        f"{settings.seed}), in a fresh pyperf process reduced to the median of up to "
        f"{settings.values} values, with a {settings.file_cache} file cache. Intervals are 95% "
        f"bootstraps.{quick}"
    )
    if ratio := analysis.control_ratio():
        outcome = "includes 1" if ratio.includes(1) else "excludes 1, so this run is noisy"
        interval = f"{ratio.value:.3f} ({ratio.low:.3f} to {ratio.high:.3f})"
        yield Text(f"A/A control: one log timed twice gave {interval}, which {outcome}.")
    yield Text(
        f"{settings.rule} A recorded cold turn is set against its session's median warm turn, and "
        "against the replay of the nearest timed log, scaled to its seq. Turns that compacted "
        "inside the window are left out, and a stalled one counts at its lower bound."
    )
    if ("published", 0) in analysis.turns():
        yield Text(
            f"{FIELD_CREDIT} {PUBLISHED_CREDIT} It has one finished, uncompacted cold turn, so "
            "the interval of its share reflects only our timings."
        )
    if settings.unreadable_logs:
        yield Text(f"Unreadable and left out: {count(settings.unreadable_logs, 'log')} of yours.")

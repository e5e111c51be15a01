"""The report's chapter on the token meter's replay."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

from dshlab.report.document import Answer, Block, Chapter, Figure, Source, Table, Text
from dshlab.report.presteps import plot_presteps
from dshlab.stats.verdict import RULE, Outcome
from dshlab.studies.replay.analysis import ReplayAnalysis, ReplayShare
from dshlab.studies.replay.figures import SERIES, plot_growth
from dshlab.studies.replay.records import REPLAY, Origin, ReplaySettings
from dshlab.studies.replay.wording import evidence
from dshlab.tables import FIELD_CREDIT, PUBLISHED_CREDIT
from dshlab.text import count, duration, percent, plain_verdict, rounded

_SOURCE: dict[Origin, Source] = {
    "published": "published by others",
    "field": "from field logs",
    "user": "from your logs",
}
_OWNER = {"field": "field logs", "user": "your logs"}
_QUESTION = "Does the token meter's replay cause the stall?"
_NOT_THE_HARNESS = "This times our Python copy of the meter, not the harness's own."
_ACTIONS: dict[Outcome, str] = {
    "falsified": "Look for a slow plugin. `dshlab blame` names it.",
    "supported": "The replay grows with the log, and compacting does not shorten the log. Start a "
    "new session, or run `dshlab blame` to time the harness's own meter.",
    "inconclusive": "Run `dshlab blame`. It times a cold turn in the real harness.",
}


def chapter(directory: Path) -> Chapter:
    records = REPLAY.require(directory)
    analysis = ReplayAnalysis(records.rows)
    answers = list(_answers(analysis)) or [Answer(_QUESTION, "inconclusive", "Nothing was timed.")]
    figures = _presteps(analysis)
    lead = next(figures, None)
    findings = [*figures, *_shares(analysis)]
    method = [*_timings(analysis), *_growth(analysis), *_method(analysis, records.settings)]
    return Chapter("The token meter's replay", records, answers, findings, method, lead=lead)


def _answers(analysis: ReplayAnalysis) -> Iterator[Answer]:
    if stall := analysis.published_stall():
        turn, replay_ms, judged = stall
        share = f" That is {percent(judged.share.value)} of the extra wait." if judged.share else ""
        yield Answer(
            _QUESTION,
            judged.verdict,
            f"A user reported a wait of {duration(turn.prestep_ms or 0)} at {turn.seq:,} events. "
            f"Replaying that many takes {duration(rounded(median(replay_ms)))} here.{share} "
            f"{_NOT_THE_HARNESS}",
            action=_ACTIONS[judged.verdict],
        )
    for compared in analysis.comparisons():
        if compared.origin == "user":
            yield Answer(
                f"Does the replay explain the wait in your v{compared.format} cold turns?",
                compared.judged.verdict,
                _evidence(compared) + ("" if stall else f" {_NOT_THE_HARNESS}"),
                action=None if stall else _ACTIONS[compared.judged.verdict],
            )


def _evidence(compared: ReplayShare) -> str:
    judged = compared.judged
    return evidence(
        compared.cold_turns,
        judged.excess_ms.value if judged.excess_ms else None,
        judged.share.value if judged.share else None,
        judged.reason,
    )


def _presteps(analysis: ReplayAnalysis) -> Iterator[Figure]:
    by_origin = analysis.turns()
    for (origin, version), turns in by_origin.items():
        shown = [turn for turn in turns if turn.state in ("cold", "warm")]
        if origin == "published" or not shown:
            continue
        published = by_origin.get(("published", 0), []) if origin == "field" else []
        replay = analysis.replay_line(shown + published)
        sources = [_SOURCE[origin]]
        if published:
            sources.append(_SOURCE["published"])
        if replay:
            sources.append("measured here")
        sessions = len({turn.session_id for turn in shown})
        yield Figure(
            f"presteps-{origin}-v{version}",
            partial(plot_presteps, turns=shown, published=published, replay=replay),
            f"How long each turn waited in {_OWNER[origin]}: {count(len(shown), 'turn')} of "
            f"{count(sessions, 'session')}, in format v{version}."
            + (" The dashed line is the time that the replay takes." if replay else "")
            + (" The published session ran on another machine." if published else ""),
            sources,
        )


def _shares(analysis: ReplayAnalysis) -> Iterator[Block]:
    compared = analysis.comparisons()
    rows = [
        [
            f"{_OWNER[each.origin]}, v{each.format}",
            plain_verdict(each.judged.verdict),
            each.judged.share and each.judged.share.text(100, "%"),
            each.judged.excess_ms and each.judged.excess_ms.text(),
            each.replay_ms and rounded(each.replay_ms),
            each.cold_turns,
        ]
        for each in compared
    ]
    if rows:
        yield Table(
            ["turns from", "explained?", "share", "extra wait (ms)", "replay (ms)", "cold turns"],
            rows,
            "A cold turn waits longer than a warm one. This is the replay's share of the extra "
            "wait. In brackets is a 95% interval or, from few turns, their range.",
            [*dict.fromkeys(_SOURCE[each.origin] for each in compared), "measured here"],
        )


def _timings(analysis: ReplayAnalysis) -> Iterator[Block]:
    if len(analysis.ladder) > 1:
        yield Figure(
            "replay-growth",
            partial(plot_growth, analysis=analysis),
            "How the replay's time grows with a generated v0 log. Each point is one process. Each "
            "line is a fixed cost plus a cost for each event.",
            ["measured here"],
        )
    if logs := [log for log in analysis.logs if log.role != "control"]:
        timed = [name for name in SERIES if any(analysis.block_ms(log, name) for log in logs)]
        yield Table(
            ["log", "seq", *(f"{SERIES[name][0]} (ms)" for name in timed)],
            [
                [
                    log.name if log.role == "user" else "generated",
                    log.events,
                    *((ms := analysis.median_ms(log, name)) and rounded(ms) for name in timed),
                ]
                for log in logs
            ],
            "Each time is the median of several processes. A replay does not include loading.",
            ["measured here"],
        )


def _growth(analysis: ReplayAnalysis) -> Iterator[Block]:
    rows = [
        [
            label,
            fit.exponent.text(),
            fit.fixed_ms.text(),
            fit.per_item_ms.text(1e6),
            " ".join(f"{residual:+.0%}" for residual in fit.residuals),
        ]
        for name, (label, _, _) in SERIES.items()
        if name != "warm" and (fit := analysis.growth(name))
    ]
    if rows:
        yield Table(
            ["growth of", "exponent", "fixed (ms)", "per seq (ns)", "residuals"],
            rows,
            "An exponent of 1 means that time grows in step with size; a fixed cost lowers it. "
            "The residuals show how far each size lies from the line, smallest first. They vary "
            "because a replay also rebuilds the log's last reply.",
            ["measured here"],
        )


def _method(analysis: ReplayAnalysis, settings: ReplaySettings) -> Iterator[Block]:
    yield Text(
        "The token meter counts a session's tokens. In a cold turn it first reads every event "
        "again, which is the replay. In a warm turn it is already up to date. A v0 log packs many "
        "small events into one row, so we time the replay both ways: over the packed rows, and "
        "event by event as the harness does. `dshlab reproduce stall` times the harness's own."
    )
    yield Text(
        f"Each log was timed {count(settings.blocks, 'time')}, in random order (seed "
        f"{settings.seed}), with a {settings.file_cache} file cache. Each time was in a fresh "
        "process. There, a short call was warmed up, and pyperf gave the median of up to "
        f"{settings.values} values. A call of 40 ms or more was timed once, with no warm-up."
        + (" This was a quick run, with few repeats." if settings.quick else "")
    )
    if ratio := analysis.control_ratio():
        outcome = "includes 1" if ratio.includes(1) else "does not include 1, so this run is noisy"
        yield Text(
            f"As a control, one log was timed twice. The ratio of its times was {ratio.value:.3f}. "
            f"Its {ratio.spread}, {ratio.low:.3f} to {ratio.high:.3f}, {outcome}."
        )
    yield Text(
        f"{RULE} Each cold turn is compared with the median warm turn of its session. "
        "Its replay is that of the nearest timed log, scaled to its seq. A turn that compacted "
        "before its first step is left out. A turn that stalled counts with the wait that is known."
    )
    if ("published", 0) in analysis.turns():
        yield Text(
            f"{FIELD_CREDIT} {PUBLISHED_CREDIT} Only one of its cold turns finished before any "
            "compaction, so the share rests on that turn."
        )
    if settings.unreadable_logs:
        yield Text(f"{count(settings.unreadable_logs, 'log')} of yours could not be read.")

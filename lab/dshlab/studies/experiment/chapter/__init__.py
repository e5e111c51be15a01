"""The chapter on an experiment."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from dshlab.report.document import Block, Bullets, Chapter, Figure, Table, Text
from dshlab.stats.bootstrap import LEAST_DIFFERENCE, Estimate, median, spread_name
from dshlab.stats.length import median_length
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.experiment.analysis.effects import (
    LEAST_NOISE_SHARE,
    Effect,
    control_differences,
    find_effects,
)
from dshlab.studies.experiment.analysis.growth import GrowthFit, find_growth
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.chapter.answers import cards, largest
from dshlab.studies.experiment.chapter.figures import plot_growth, plot_runs
from dshlab.studies.experiment.chapter.words import NAME, OUTCOME, amount, change, spread
from dshlab.studies.experiment.records import EXPERIMENT, MEASURES, CopyNote, Measure
from dshlab.text import count, first_few


def chapter(directory: Path) -> Chapter:
    records = EXPERIMENT.require(directory)
    readings = Readings(records)
    effects, fits = list(find_effects(readings)), list(find_growth(readings))
    clear = [effect for effect in effects if effect.is_worse or effect.is_better]
    measured = [effect for effect in clear if effect.difference is not None]
    shown = largest(measured).measure if measured else "cold_ms"
    notes = [note.text for note in records.of(CopyNote)]
    return Chapter(
        f"An experiment with {first_few(readings.arms, 3)}",
        records,
        list(cards(readings, effects, fits)),
        [
            *_medians(readings),
            *_effects(measured, "The clear differences"),
            *_mishaps(readings),
            *_growth_figure(readings, fits, shown),
        ],
        [
            _method(readings),
            *_effects(effects, "Every comparison"),
            *_growth(fits),
            *_control(readings),
            _arms(readings),
            *([Bullets(notes)] if notes else []),
        ],
        lead=_runs_figure(readings, shown),
    )


def _runs_figure(readings: Readings, measure: Measure) -> Figure | None:
    if not any(row.reading(measure) for row in readings.rows):
        return None
    return Figure(
        "experiment-runs",
        partial(plot_runs, readings=readings, measure=measure),
        f"The {NAME[measure]} in each run. A large mark is the median. An arrow is a run that "
        "timed out, so its true time is longer.",
        ["measured here"],
        height_inches=0.7 + len(readings.logs) * (0.3 + 0.17 * (len(readings.arms) + 1)),
    )


def _growth_figure(
    readings: Readings, fits: Sequence[GrowthFit], measure: Measure
) -> Iterator[Block]:
    measure = measure if any(fit.measure == measure for fit in fits) else "cold_ms"
    if shown := [fit for fit in fits if fit.measure == measure]:
        yield Figure(
            "experiment-growth",
            partial(plot_growth, readings=readings, fits=shown),
            f"The {NAME[measure]} against the size of the session. Each mark is one run, and the "
            "lines join the medians.",
            ["measured here"],
            height_inches=2.8 * len({fit.against for fit in shown}),
        )


def _medians(readings: Readings) -> Iterator[Block]:
    def typical(arm: str, log: str, measure: Measure) -> str | None:
        wait = median_length(readings.by_block(arm, log, measure).values())
        return wait and "at least " * wait.censored + amount(wait.ms, measure)

    if readings.rows:
        yield Table(
            ["log", "arm", *(NAME[measure] for measure in MEASURES)],
            [
                [log, arm, *(typical(arm, log, measure) for measure in MEASURES)]
                for log in readings.logs
                for arm in readings.arms
            ],
            "Medians. A turn's time runs from the prompt until the model is asked.",
            ["measured here"],
        )


def _effects(effects: Sequence[Effect], caption: str) -> Iterator[Block]:
    if effects:
        yield Table(
            ["arm", "log", "what", "result", "change", "from low to high", "noise"],
            [
                [
                    *(each.arm, each.log, NAME[each.measure], each.verdict),
                    *(change(each), spread(each), each.noise and amount(each.noise, each.measure)),
                ]
                for each in effects
            ],
            f"{caption} with the first arm. A change must be larger than the noise.",
            ["measured here"],
        )


def _mishaps(readings: Readings) -> Iterator[Block]:
    tally = Counter((r.arm, r.log, r.outcome) for r in readings.rows if r.outcome != "completed")
    if tally:
        yield Table(
            ["arm", "log", "what happened", "runs"],
            [
                [arm, log, OUTCOME.get(outcome, "a turn failed"), runs]
                for (arm, log, outcome), runs in sorted(tally.items())
            ],
            "Runs that did not finish. The terminal showed the cause of each failure.",
            ["measured here"],
        )


def _method(readings: Readings) -> Text:
    plan = readings.plan
    return Text(
        f"The plan had {count(plan.blocks, 'block')}. A block runs each arm once on each log, in "
        f"random order (seed {plan.seed}). Each run starts a fresh harness on a fresh copy of the "
        f"log, with a mock model, and takes one cold turn and {count(plan.warm_turns, 'warm turn')}"
        f". A step may take {plan.timeout_s:g} s. The first arm also runs as "
        f"`{plan.control}`, the control. The noise is how far the control lies from the first "
        "arm: the median distance, or the largest with under five blocks. It is at least "
        f"{LEAST_DIFFERENCE:g} ms or MiB, and {LEAST_NOISE_SHARE:.0%}. A difference "
        f"is clear if the whole {spread_name(plan.blocks)} is beyond the noise, in at least "
        f"{MIN_BLOCKS} blocks."
    )


def _growth(fits: Sequence[GrowthFit]) -> Iterator[Block]:
    if fits:
        yield Table(
            ["arm", "what", "size", "power", "fixed (ms)", "each (µs)", "worst miss", "logs"],
            [
                [
                    *(fit.arm, NAME[fit.measure], fit.against.replace("_", " ")),
                    f"{Estimate(fit.exponent, fit.low, fit.high).text()}, {fit.interval}",
                    fit.fixed_ms,
                    fit.per_item_ms and 1000 * fit.per_item_ms,
                    None if fit.worst_miss is None else f"{fit.worst_miss:.0%}",
                    "; ".join(fit.logs),
                ]
                for fit in fits
            ],
            "How the time grows with size. A power of 0 is flat, 1 is linear and 2 is quadratic. "
            "A fixed cost lowers the power, so a straight line is fitted too, if no run timed out.",
            ["measured here"],
        )


def _control(readings: Readings) -> Iterator[Block]:
    found = {
        log: [control_differences(readings, log, measure) for measure in MEASURES]
        for log in readings.logs
    }
    if any(map(any, found.values())):
        yield Table(
            ["log", *(f"{NAME[m]} ({'ms' if m.endswith('_ms') else 'MiB'})" for m in MEASURES)],
            [
                [log, *(median(each).text() if each else None for each in row)]
                for log, row in found.items()
            ],
            f"The control minus the first arm ({spread_name(readings.plan.blocks)}). On a quiet "
            "machine each is near zero.",
            ["measured here"],
        )


def _arms(readings: Readings) -> Table:
    def releases(arm: str) -> str:
        return ", ".join(sorted({r.release for r in readings.rows if r.arm == arm and r.release}))

    return Table(
        ["arm", "release", "profile", "plugins"],
        [
            [arm.name, releases(arm.name), arm.profile or "stock", ", ".join(arm.plugins) or "none"]
            for arm in readings.plan.arms
        ],
        "The arms. Patches and plugin config are not recorded, because they may hold secrets.",
        [],
    )

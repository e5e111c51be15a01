"""One answer for each arm: is it slower than the first?"""

from collections import Counter
from collections.abc import Iterator, Sequence

from dshlab.report.document import Answer
from dshlab.stats.length import median_length
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.experiment.analysis.effects import Effect
from dshlab.studies.experiment.analysis.growth import GrowthFit
from dshlab.studies.experiment.analysis.readings import Readings
from dshlab.studies.experiment.chapter.words import NAME, OUTCOME, amount, change, spread
from dshlab.text import count

_FIND_THE_CALL = "To find the call that is responsible, run `dshlab blame` with the same setup."


def cards(
    readings: Readings, effects: Sequence[Effect], fits: Sequence[GrowthFit]
) -> Iterator[Answer]:
    if len(readings.arms) == 1:
        yield _alone(readings)
    for arm in readings.arms[1:]:
        yield _against_baseline(readings, arm, [e for e in effects if e.arm == arm], fits)


def largest(effects: Sequence[Effect]) -> Effect:
    """What is worse comes before what is better, and time before memory."""
    return max(
        effects, key=lambda e: (e.is_worse, e.measure.endswith("_ms"), abs(e.difference or 0))
    )


def _alone(readings: Readings) -> Answer:
    arm, log = readings.baseline, readings.logs[-1]
    cold = median_length(readings.by_block(arm, log, "cold_ms").values())
    return Answer(
        f"How long is a cold turn with {arm}?",
        cold.text().capitalize() if cold else "Not measured",
        " ".join([f"That is the median on {log}."] * bool(cold) + [*_gaps(readings, arm)]),
        action="Add a second arm to compare with this one.",
    )


def _against_baseline(
    readings: Readings, arm: str, effects: Sequence[Effect], fits: Sequence[GrowthFit]
) -> Answer:
    question = f"Is `{arm}` slower than `{readings.baseline}`?"
    verdicts = Counter(effect.verdict for effect in effects)
    sentences = [*_differences(effects, fits)]
    if not sentences and (noises := _turn_noises(effects)):
        sentences.append(
            f"Nothing differs clearly. In this run, a turn that changed by less than "
            f"{amount(max(noises), 'cold_ms')} could be missed."
        )
    text = " ".join([*sentences, *_gaps(readings, arm)])
    if verdicts["fails"]:
        action = "Fix the failure first. `dshlab blame` with the same setup shows its cause."
        return Answer(question, "It fails", " ".join(_gaps(readings, arm)), "bad", action=action)
    if verdicts["slower"]:
        return Answer(question, "Yes", text, "bad", action=_FIND_THE_CALL)
    if verdicts["not measured"]:
        action = (
            f"An answer needs {MIN_BLOCKS} blocks in which both arms run in full. Try more blocks "
            "or a longer timeout, or look closer with `dshlab blame`."
        )
        return Answer(question, "Not sure", text or "Too few runs were made.", action=action)
    if verdicts["larger"]:
        return Answer(question, "No, but it needs more memory", text, "bad", action=_FIND_THE_CALL)
    if verdicts["faster"]:
        return Answer(question, "No, it is faster", text, "good")
    action = "To see smaller differences, run more blocks on a quiet machine."
    return Answer(question, "No clear difference", text, action=action)


def _turn_noises(effects: Sequence[Effect]) -> list[float]:
    return [
        max(effect.noise, effect.high)
        for effect in effects
        if effect.measure in ("cold_ms", "warm_ms") and effect.verdict == "no clear difference"
        if effect.noise is not None and effect.high is not None
    ]


def _differences(effects: Sequence[Effect], fits: Sequence[GrowthFit]) -> Iterator[str]:
    """The largest clear difference in each measure, the most important first."""
    clear = [e for e in effects if e.difference is not None and (e.is_worse or e.is_better)]
    while clear:
        effect = largest(clear)
        clear = [other for other in clear if other.measure != effect.measure]
        yield (
            f"On {effect.log}, the {NAME[effect.measure]} is {effect.verdict}: {change(effect)} "
            f"({spread(effect)})."
        )
        axes = dict.fromkeys(
            fit.against.replace("_nodes", "")
            for fit in fits
            if (fit.arm, fit.measure) == (effect.arm, effect.measure)
            if effect.is_worse and _difference_grows(effects, fit)
        )
        if axes:
            yield f"This difference grows with {' and with '.join(axes)}."


def _difference_grows(effects: Sequence[Effect], fit: GrowthFit) -> bool:
    """The fit alone cannot say: the baseline's wait may grow just as much."""
    by_log = {effect.log: effect for effect in effects if effect.measure == fit.measure}
    small, large = by_log[fit.logs[0]], by_log[fit.logs[-1]]
    if small.bound or small.high is None or large.low is None:
        return False
    return large.is_worse and large.low > 1.5 * small.high


def _gaps(readings: Readings, arm: str) -> Iterator[str]:
    for name in dict.fromkeys((arm, readings.baseline)):
        rows = [row for row in readings.rows if row.arm == name]
        for outcome, runs in Counter(r.outcome for r in rows if r.outcome != "completed").items():
            what = OUTCOME.get(outcome, "a turn failed")
            yield f"With {name}, {what} in {runs} of {count(len(rows), 'run')}."
        if left_out := max((len(row.trace.plugins_left_out) for row in rows), default=0):
            yield f"With {name}, the harness did not load {count(left_out, 'plugin')}."
        if any(row.trace.refusals for row in rows):
            yield (
                f"With {name}, a plugin tried to reach a server, start a program or write outside "
                "the copy. That was refused, so it may wait longer in real use."
            )
    if readings.ended is None:
        yield "The experiment was interrupted."
    elif readings.ended.ran_out_of_time:
        yield "The time limit ended the experiment early."

"""What is folded away: the design, every claim with its evidence, the fits and the controls."""

from collections.abc import Iterator
from functools import partial

from dshlab.report.document import Block, Bullets, Figure, Table, Text
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.stall.analysis.controls import Controls, control_error
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.analysis.scaling import cold_points, fit_powers, fit_stock_line
from dshlab.studies.stall.chapter.figures import plot_growth
from dshlab.studies.stall.chapter.queries import Verdicts
from dshlab.studies.stall.records import CompactStart, Exponents, Hypothesis, RemovedShare
from dshlab.studies.stall.words import LABEL
from dshlab.text import count, duration, plain_verdict


def design(observed: Observed) -> Iterator[Block]:
    plan, rules = observed.design, observed.design.rules
    took = f" It took {duration(1000 * observed.finished.elapsed_s)}." if observed.finished else ""
    yield Text(
        f"The {plan.level} level ran {count(len(plan.arms), 'setup')}, each up to {plan.blocks} "
        f"times, in random order (seed {plan.seed}).{took} Each run starts a fresh harness with a "
        "mock model, on a fresh copy of a generated log that is in the file cache. The predictions "
        "and limits were saved before the first run."
    )
    yield Bullets(
        [
            "The extra wait is the cold preStep minus the warm one. The stock harness's is taken "
            f"apart at {plan.large.seq:,} seq.",
            f"A stall is a cold preStep of at least {duration(rules.stall_ms)} and "
            f"{rules.stall_times_warm:g} times the warm one.",
            f"The log-copying plugin reads the surface {('once', 'twice')[plan.read_passes - 1]}.",
            f"An answer needs {MIN_BLOCKS} runs, and its whole range must be past the limit. A "
            "timeout is a lower bound; if the true time could change the answer, we are not sure.",
        ]
    )


def claims(observed: Observed, verdicts: Verdicts) -> Iterator[Block]:
    left_out = sum(not found.planned for found in verdicts.values())
    yield Table(
        ["claim", "predicted", "true?", "evidence", "limits"],
        [
            [
                found.claim,
                plain_verdict(found.predicted),
                plain_verdict(found.verdict),
                found.evidence,
                _limits(h),
            ]
            for h in observed.design.hypotheses
            if (found := verdicts[h.name]).planned
        ],
        "Every claim that this run tested."
        + f" `dshlab reproduce stall` tests {left_out} more." * bool(left_out),
        ["measured here"],
    )


def _limits(hypothesis: Hypothesis) -> str:
    match test := hypothesis.test:
        case Exponents():
            seq, surface = (f"{least:g} to {most:g}" for least, most in (test.seq, test.surface))
            return f"seq {seq}, surface {surface}"
        case CompactStart():
            return f"below {test.prompt_below:.0%}, and above {test.late_above:.0%}"
        case _:
            return f"yes above {test.supported_above:.0%}, no below {test.falsified_below:.0%}"


def growth(observed: Observed) -> Iterator[Block]:
    if not any(fit_powers(observed, cause) for cause in observed.causes):
        return
    waits = [wait for cause in observed.causes for _, wait in cold_points(observed, cause)]
    timeouts = count(sum(wait.censored for wait in waits), "timeout")
    caption = (
        f"{count(len(waits), 'cold turn')} on generated v0 logs, with {timeouts}. An arrow "
        "is a timeout. A cause falls on one line in the panel whose size governs it."
    )
    if line := fit_stock_line(observed):
        caption += (
            f" A straight line gives the stock harness {line.fixed_ms.text(unit=' ms')} plus "
            f"{line.per_item_ms.text(1000, ' µs')} a seq, as a {line.fixed_ms.spread}. It misses "
            f"no size by more than {max(map(abs, line.residuals)):.0%}."
        )
    draw = partial(plot_growth, observed=observed)
    yield Figure("stall-growth", draw, caption, ["measured here"], height_inches=5)


def control_errors(observed: Observed, controls: Controls) -> Iterator[Block]:
    rules = observed.design.rules
    errors = {
        LABEL["stock-again"]: controls.same,
        f"a planted delay, less its {duration(rules.planted_ms)}": controls.planted,
    }
    for each in observed.design.hypotheses:
        pair = each.test.sham_and_stock if isinstance(each.test, RemovedShare) else None
        if pair and pair[0] in observed.arms:
            errors[LABEL[observed.arms[pair[0]].treatment]] = control_error(observed, *pair)
    if controls.error_ms is not None:
        yield Table(
            ["control", "cold preStep minus stock (ms)", "in brackets"],
            [
                [name, e.difference_ms.text(), e.difference_ms.spread]
                for name, e in errors.items()
                if e
            ],
            f"Each should be near zero. The first two show an error of "
            f"{duration(controls.error_ms)}, so no wait under "
            f"{duration(rules.effect_times_error * controls.error_ms)} is judged. The others set "
            "such a limit for their own claim.",
            ["measured here"],
        )

"""How the run was made and judged, and what its controls gave."""

from collections.abc import Iterator

from dshlab.report.document import Block, Bullets, Table, Text
from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.studies.stall.analysis.controls import Controls, paired_ratio
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.chapter.words import listed
from dshlab.studies.stall.records import (
    CompactStart,
    Exponents,
    Hypothesis,
    RemovedShare,
    TimedShare,
)
from dshlab.text import count


def blocks(observed: Observed, controls: Controls) -> Iterator[Block]:
    design, rules = observed.design, observed.design.rules
    took = f", in {observed.finished.elapsed_s:.0f} s" if observed.finished else ""
    repeats = {len(arm.blocks) for arm in design.arms if len(arm.blocks) >= MIN_BLOCKS}
    coverage = [f"{1 - 2 * 0.5**n:.0%} of the time with {n} blocks" for n in sorted(repeats)]
    yield Text(
        f"The {design.level} level: {count(len(design.arms), 'arm')} in {design.blocks} blocks, "
        f"each in random order from seed {design.seed}{took}. Every arm starts a fresh harness on "
        "a fresh copy of a generated log, just written and so in the file cache, against a mock "
        "model. A timeout is kept as a lower bound. Shares have bootstrap intervals over blocks; "
        "with so few they span about the range seen, which holds the true median "
        f"{' and '.join(coverage)}. Predictions and limits were written to the records before "
        "the first arm ran:"
    )
    by_rule: dict[str, list[str]] = {}
    for each in design.hypotheses:
        by_rule.setdefault(_rule(each), []).append(each.name.split("/")[0])
    yield Bullets(
        [
            *(f"{listed(dict.fromkeys(names))}: {rule}." for rule, names in by_rule.items()),
            f"A stall is a cold preStep of at least {rules.stall_ms / 1000:g} s and "
            f"{rules.stall_times_warm:g} times the warm one; a habit must reach it.",
            f"Anything else is inconclusive, as is a verdict with fewer than {MIN_BLOCKS} blocks, "
            "a failed control, an effect inside the A/A interval, or a timeout that could turn it.",
        ]
    )
    if observed.timings:
        yield _controls(observed, controls)


def _rule(hypothesis: Hypothesis) -> str:
    match test := hypothesis.test:
        case TimedShare() | RemovedShare():
            return (
                f"supported if the share's interval lies above {test.supported_above:.0%}, "
                f"falsified if below {test.falsified_below:.0%}"
            )
        case Exponents():
            seq, surface = (f"{least:g} to {most:g}" for least, most in (test.seq, test.surface))
            return (
                f"for {test.cause}, supported if a censored log-normal fit puts the power of seq "
                f"within {seq} and of surface within {surface}, falsified if either lies outside"
            )
        case CompactStart():
            return (
                f"supported if `/compact` starts before {test.prompt_below:.0%} of a cold preStep "
                f"under one habit and after {test.late_above:.0%} under the other"
            )


def _controls(observed: Observed, controls: Controls) -> Table:
    rules = observed.design.rules
    least, most = rules.planted_recovery
    same, recovered = controls.same_ratio, controls.recovered
    rows: list[list[object]] = [
        [
            "A/A: stock against stock",
            same.text(unit="x") if same else None,
            "includes 1; if not, the run is marked noisy",
            "not run" if same is None else "noisy" if controls.noisy else "held",
        ],
        [
            f"a planted delay of {rules.planted_ms:g} ms",
            recovered.text(100, "%") if recovered else None,
            f"{least:.0%} to {most:.0%} recovered",
            _held(recovered.value if recovered else None, least, most),
        ],
    ]
    limit = rules.sham_within_factor
    for each in observed.design.hypotheses:
        pair = each.test.sham_and_stock if isinstance(each.test, RemovedShare) else None
        if pair and (ratio := paired_ratio(*(observed.waits(arm) for arm in pair))):
            name, held = pair[0].split("/")[0], _held(ratio.value, 1 / limit, limit)
            rows.append([f"{name} against stock", ratio.text(unit="x"), f"within {limit:g}x", held])
    return Table(
        ["control", "cold preStep (95% interval)", "required", "outcome"],
        rows,
        "The controls of this run.",
        ["measured here"],
    )


def _held(value: float | None, least: float, most: float) -> str:
    return "not run" if value is None else "held" if least <= value <= most else "failed"

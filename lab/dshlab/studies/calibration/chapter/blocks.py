"""The parts that the history and sweep chapters share."""

from collections.abc import Sequence

from matplotlib.axes import Axes

from dshlab.report.document import Answer, Block, Bullets, Figure, Heading, Source, Table, Text
from dshlab.report.plotting import legend_below
from dshlab.stats.bootstrap import Estimate
from dshlab.studies.calibration.analysis.guard import DEFAULT_LIMITS
from dshlab.studies.calibration.analysis.guard_policy import (
    BENEFITS,
    NEARLY_AS_GOOD,
    PolicyScore,
)
from dshlab.studies.calibration.analysis.result import Calibration
from dshlab.studies.calibration.chapter.figures import plot_trade_off
from dshlab.text import count, number

GUARD_METHOD = Text(
    "The guard of dsh-session-rescue 0.2.0 is simulated from its rules. While the agent is idle it "
    "compacts a session that is past dangerSeq and not yet tried in this process, or one past "
    "warnSeq that has grown by minGrowthSeq. It waits "
    f"{DEFAULT_LIMITS.cooldown_ms // 1000} s between attempts, and stops after "
    f"{DEFAULT_LIMITS.max_attempts} of them or {DEFAULT_LIMITS.max_busy_streak} busy answers in a "
    "row. It fired before a slow turn if the session has grown too little since then to be slow "
    "again. A replay shows when it would have fired, not stalls prevented: after the first "
    "compaction the real history would differ."
)


def answers(calibration: Calibration, subject: str) -> list[Answer]:
    verdict, text = calibration.recommendation()
    effect, config = calibration.compaction, calibration.config
    useless = effect.verdict == "does not help"
    found = [
        Answer(
            f"When should {subject} be compacted?",
            verdict,
            text,
            "bad" if useless and config else "good" if config else "neutral",
            config.yaml if config else None,
        )
    ]
    if effect.verdict != "unknown":
        question = f"Does compacting help {subject}?"
        found.append(
            Answer(question, "no", effect.reason, "bad" if config else "neutral")
            if useless
            else Answer(question, "yes", effect.reason, "good")
        )
    return found


def threshold_blocks(calibration: Calibration, source: Source) -> list[Block]:
    thresholds = calibration.thresholds().items()
    rows = [
        [level, float(each.budget_ms), each.status, each.seq, each.low, each.high]
        for level, each in thresholds
    ]
    caption = (
        "Calibrated: seq is the crossing, low to high its 95% interval, and the guard gets low. "
        "Bracket: low and high are sizes seen on either side of the budget."
    )
    reasons = [f"{level.capitalize()}: {each.reason}" for level, each in thresholds]
    if calibration.compaction.verdict == "unknown":
        reasons.append(f"Whether compacting helps is unknown. {calibration.compaction.reason}")
    return [
        Table(["Level", "Budget (ms)", "Status", "seq", "Low", "High"], rows, caption, [source]),
        Bullets([*reasons, *calibration.notes]),
    ]


def policy_blocks(
    calibration: Calibration, study: str, history: str, sources: Sequence[Source]
) -> list[Block]:
    """`history` says what the guard was replayed over."""
    comparison = calibration.policies
    if comparison is None:
        return []
    scope = (
        f"{history}: {count(comparison.turns, 'turn')} in {count(comparison.sessions, 'session')}, "
        f"with {count(comparison.slow_turns, 'slow cold turn')}."
    )
    spread = " Intervals are 95%, over sessions." * (comparison.sessions > 1)

    def scores(first_column: str, rows: Sequence[tuple[object, PolicyScore]], note: str) -> Table:
        def text(estimate: Estimate | None, scale: float = 1, unit: str = "") -> str | None:
            if estimate is None:
                return None
            if comparison.sessions > 1:
                return estimate.text(scale, unit)
            return f"{number(scale * estimate.value)}{unit}"

        cells = [
            [
                name,
                score.fired_before,
                score.missed,
                text(score.fired_before_share, 100, "%"),
                text(score.compactions_per_100_turns),
            ]
            for name, score in rows
        ]
        columns = [first_column, "Fired before", "Missed", "Share", "Compactions per 100 turns"]
        return Table(columns, cells, note, sources)

    def draw(axes: Axes) -> None:
        plot_trade_off(axes, comparison)
        legend_below(axes, 3)

    named = [(score.policy, score) for score in comparison.policies]
    blocks: list[Block] = [
        Heading("What the guard would have done"),
        scores("Policy", named, scope + spread),
    ]
    if not comparison.slow_turns:
        return blocks
    if comparison.by_min_growth:
        choice = (
            f"minGrowthSeq is {comparison.min_growth_seq:,}: the fewest compactions among values "
            f"that fire before at least {NEARLY_AS_GOOD:.0%} as many slow turns as the best."
        )
        _, at_load, _, calibrated = comparison.policies
        if at_load.compactions_per_100_turns.value < calibrated.compactions_per_100_turns.value:
            blocks.append(_AT_LOAD_IS_CHEAPER)
        adverse = [(score.policy, score) for score in comparison.in_bad_conditions]
        blocks += [
            Figure(f"{study}-trade-off", draw, f"Up and to the left is better.{spread}", sources),
            scores("minGrowthSeq", comparison.by_min_growth, choice),
            scores("The calibrated guard, if", adverse, _UNHEARD_LOADS),
        ]
    savings = Table(
        ["Policy", *(f"{benefit:.0%} cured" for benefit in BENEFITS)],
        [[score.policy, *score.net_saving_s_per_100_turns] for score in comparison.policies],
        "Modelled seconds saved per 100 turns, if a compaction removes that share of each wait it "
        f"came before and itself takes {number(comparison.compaction_ms / 1000)} s. Tokens and "
        "lost detail are not counted.",
        ["simulated"],
    )
    if calibration.compaction.verdict == "does not help":
        blocks.append(Text("Compacting does not help here, so the last column below applies."))
    return [*blocks, savings]


_AT_LOAD_IS_CHEAPER = Text(
    "Here, compacting at every load takes fewer compactions than the calibrated guard. You would "
    "wait for each of them, however small the session, whereas the guard mostly works between "
    "turns. To compact mainly at load, lower dangerSeq to warnSeq and raise minGrowthSeq."
)
_UNHEARD_LOADS = (
    "A resume that appends no event does not wake the guard, as on 0.1.2rc1 with the sdk profile. "
    "It then first acts after the turn that it meant to precede."
)

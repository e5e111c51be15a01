"""What the guard of dsh-session-rescue would have done in a real history."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dshlab.report.document import Block, Figure, Heading, Source, Table, Text
from dshlab.report.plotting import legend_below
from dshlab.stats.bootstrap import Estimate
from dshlab.studies.calibration.analysis.guard import DEFAULT_LIMITS
from dshlab.studies.calibration.analysis.guard_policy import (
    BENEFITS,
    NEARLY_AS_GOOD,
    PolicyComparison,
    PolicyScore,
)
from dshlab.studies.calibration.chapter.figures import plot_policies
from dshlab.text import count, duration, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METHOD = Text(
    "The guard of dsh-session-rescue 0.2.0 is simulated from its rules. While the agent is idle, "
    "it compacts a session that is past dangerSeq and was not yet tried in this process. It also "
    "compacts one past warnSeq that has grown by minGrowthSeq. It waits "
    f"{DEFAULT_LIMITS.cooldown_ms // 1000} s between attempts. It stops after "
    f"{DEFAULT_LIMITS.max_attempts} attempts. Every compaction is taken to succeed. "
    "A compaction was in time for a slow turn if the session had not grown enough since "
    "then to be slow again. The replay shows when the guard would have acted. It does not show "
    "that a stall was prevented, because the real history would have changed."
)
_UNHEARD_LOADS = (
    "A resume that adds no event does not wake the guard, as on 0.1.2rc1 with the sdk profile. "
    "The guard then acts only after the slow turn."
)


def replay_blocks(
    comparison: PolicyComparison, study: str, sources: Sequence[Source]
) -> list[Block]:
    spread = " Intervals are 95%, over sessions." * (comparison.sessions > 1)
    scope = (
        f"The guard replayed over {count(comparison.turns, 'turn')} in "
        f"{count(comparison.sessions, 'session')}, with "
        f"{count(comparison.slow_turns, 'slow cold turn')}.{spread}"
    )

    def text(estimate: Estimate | None, scale: float = 1, unit: str = "") -> str | None:
        if estimate is None:
            return None
        return estimate.text(scale, unit) if spread else f"{number(scale * estimate.value)}{unit}"

    def scores(first_column: str, rows: Sequence[tuple[object, PolicyScore]], note: str) -> Table:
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
        columns = [first_column, "In time", "Missed", "Share in time", "Compactions per 100 turns"]
        return Table(columns, cells, note, sources)

    def draw(axes: "Axes") -> None:
        plot_policies(axes, comparison)
        legend_below(axes)

    blocks: list[Block] = [
        Heading("What the guard would have done"),
        _METHOD,
        scores("Policy", [(score.policy, score) for score in comparison.policies], scope),
    ]
    if not comparison.slow_turns:
        return blocks
    if comparison.by_min_growth:
        choice = (
            f"minGrowthSeq is {comparison.min_growth_seq:,}. It needs the fewest compactions among "
            f"the values that are in time at least {NEARLY_AS_GOOD:.0%} as often as the best."
        )
        adverse = [(score.policy, score) for score in comparison.in_bad_conditions]
        blocks += [
            Figure(f"{study}-trade-off", draw, f"Up and to the left is better.{spread}", sources),
            scores("minGrowthSeq", comparison.by_min_growth, choice),
            scores("The calibrated guard, if", adverse, _UNHEARD_LOADS),
        ]
    savings = Table(
        ["Policy", *(f"{benefit:.0%} removed" for benefit in BENEFITS)],
        [[score.policy, *score.net_saving_s_per_100_turns] for score in comparison.policies],
        "Modelled seconds saved in 100 turns, if a compaction in time removes that share of the "
        f"wait and itself takes {duration(comparison.compaction_ms)}. Tokens and lost "
        "detail are not counted.",
        ["simulated"],
    )
    return [*blocks, savings]

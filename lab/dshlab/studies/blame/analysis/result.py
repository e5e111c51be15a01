"""The answer of `blame`, from its records."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.display import Tabular
from dshlab.log.errors import LabError
from dshlab.studies.blame.analysis import wording
from dshlab.studies.blame.analysis.attribution import NOT_RUN, TurnBlame, attribute
from dshlab.studies.blame.analysis.intervention import Evidence, Rerun, is_worth_explaining, judge
from dshlab.studies.blame.records import Observation, Settings


class Intervention(msgspec.Struct, frozen=True):
    """One more cold turn, in a fresh process without some plugins."""

    without: tuple[str, ...]
    outcome: str
    prestep_ms: float | None
    lower_bound_ms: float | None
    saved_ms: float | None  # At least this much, if the first turn never returned.


class Blame(Tabular, msgspec.Struct, kw_only=True):
    session_id: str
    release: str
    seq: int | None
    surface_nodes: int | None
    load_ms: float | None
    culprit: str | None  # The name that the plugin exports.
    culprit_is_stock: bool
    slow: bool  # The cold turn took noticeably long, or never reached its first step.
    evidence: Evidence
    summary: str
    explanation: tuple[str, ...]
    advice: tuple[str, ...]
    patch: str | None  # YAML that disables the culprit.
    cold: TurnBlame
    warm: TurnBlame
    interventions: tuple[Intervention, ...]
    plugins_loaded: tuple[str, ...]  # Besides the stock ones.
    plugins_left_out: tuple[str, ...]
    adaptations: tuple[str, ...]
    network_isolated: bool
    report: Path | None = None
    cpuprofile: Path | None = None

    def table_rows(self) -> Sequence[object]:
        return [
            {"state": state, **msgspec.structs.asdict(plugin)}
            for state, turn in (("cold", self.cold), ("warm", self.warm))
            for plugin in turn.plugins
        ]

    def table_columns(self) -> Sequence[str]:
        return ("state", "plugin", "stock", "charged_ms", "cpu_ms", "wait_ms", "where")


def as_it_is(observations: Sequence[Observation]) -> dict[str, Observation]:
    """The turns run with every plugin, by state."""
    return {seen.state: seen for seen in observations if not seen.without}


def analyse(settings: Settings, observations: Sequence[Observation]) -> Blame:
    turns = as_it_is(observations)
    if "cold" not in turns:
        raise LabError("These blame records hold no cold turn. Run `dshlab blame` again.")
    first = turns["cold"]
    cold, warm = attribute(first), attribute(turns["warm"]) if "warm" in turns else NOT_RUN
    plugins = {plugin.key: plugin for seen in observations for plugin in seen.plugins}
    reruns = [Rerun(seen.without, attribute(seen)) for seen in observations if seen.without]
    verdict = judge(cold, reruns, [key for key, plugin in plugins.items() if plugin.is_foreign])
    culprit = plugins.get(verdict.culprit or "")
    case = wording.Case(settings, cold, warm, verdict, culprit, plugins, first.plugins_left_out)
    return Blame(
        session_id=settings.session_id,
        release=settings.release,
        seq=first.seq,
        surface_nodes=first.surface_nodes,
        load_ms=first.load_ms,
        culprit=culprit.name if culprit else None,
        culprit_is_stock=culprit is not None and not culprit.is_foreign,
        slow=is_worth_explaining(cold),
        evidence=verdict.evidence,
        summary=case.summary(),
        explanation=tuple(case.explanation()),
        advice=tuple(case.advice()),
        patch=case.patch(),
        cold=cold,
        warm=warm,
        interventions=tuple(
            Intervention(
                without=tuple(plugins[key].name for key in keys),
                outcome=turn.outcome,
                prestep_ms=turn.prestep_ms,
                lower_bound_ms=turn.lower_bound_ms,
                saved_ms=round(cold.window_ms - turn.window_ms, 3) if turn.got_through else None,
            )
            for keys, turn in reruns
        ),
        plugins_loaded=tuple(plugin.name for plugin in first.plugins if plugin.is_foreign),
        plugins_left_out=tuple(first.plugins_left_out),
        adaptations=settings.adaptations,
        network_isolated=settings.network_isolated,
    )

"""The answer of `blame`, from its records."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from dshlab.display import Tabular
from dshlab.studies.blame.analysis import advice, parts, wording
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.inquiry import Evidence
from dshlab.studies.blame.analysis.prestep import NOT_RUN, TurnBlame, prestep_of
from dshlab.studies.blame.analysis.reasons import BlameVerdict, verdict_of
from dshlab.studies.blame.analysis.symptoms import SLOW_FROM
from dshlab.studies.blame.records import BlameProcess, Recorded, Settings, Switch


class Blame(Tabular, msgspec.Struct, kw_only=True):
    """Only `cause`, `patch_file`, `report` and `cpuprofile` can hold a path or a plugin's words."""

    verdict: BlameVerdict
    culprit: str | None  # The name that the plugin behind the worst thing seen exports.
    culprit_is_stock: bool
    evidence: Evidence
    summary: str
    cause: str | None = None  # The error's words, where something fails. They are not recorded.
    explanation: tuple[str, ...]
    advice: tuple[str, ...]
    not_covered: tuple[str, ...]
    patch: str | None  # YAML rows that disable the culprit.
    patch_file: Path | None = None
    patch_edit: Switch | None
    patch_instruction: str | None
    waits: tuple[parts.WaitBlame, ...]
    memory: parts.MemoryBlame
    network: tuple[parts.RefusedRequest, ...]
    recorded: tuple[Recorded, ...]  # The longest preSteps of the user's own log.
    not_reproduced: bool
    remedies: tuple[parts.TriedRemedy, ...]
    slow: bool  # The cold preStep took half a second, or never ended.
    cold: TurnBlame
    warm: TurnBlame
    interventions: tuple[parts.Intervention, ...]
    session_id: str
    release: str
    build: str
    profile: str | None
    seq: int | None
    surface_nodes: int | None
    load_ms: float | None
    plugins: tuple[parts.LoadedPlugin, ...]  # Besides the stock ones.
    plugins_loaded: tuple[str, ...]
    plugins_left_out: tuple[str, ...]
    adaptations: tuple[str, ...]
    network_isolated: bool
    report: Path | None = None
    cpuprofile: Path | None = None

    def table_rows(self) -> Sequence[object]:
        return [
            {"state": state, **msgspec.structs.asdict(plugin)}
            for state, plugins in (
                *((wait.wait, wait.plugins) for wait in self.waits[:2]),
                ("cold", self.cold.plugins),
                ("warm", self.warm.plugins),
            )
            for plugin in plugins
        ]

    def table_columns(self) -> Sequence[str]:
        return ("state", "plugin", "stock", "charged_ms", "cpu_ms", "wait_ms", "where")


def analyse(settings: Settings, processes: Sequence[BlameProcess]) -> Blame:
    return answer(BlameCase(settings, processes))


def answer(case: BlameCase) -> Blame:
    settings, waits, culprit = case.settings, case.first.waits, case.culprit
    # A process that never reaches its cold turn is described by the wait in which it ended.
    first = waits.get("cold") or [*waits.values()][-1]
    trace = case.first.trace
    cold = prestep_of(first, trace.plugins)
    remedies, plugins = tuple(parts.remedies(case)), tuple(parts.loaded_plugins(case))
    return Blame(
        verdict=verdict_of(case),
        culprit=culprit.name if culprit else None,
        culprit_is_stock=culprit is not None and not culprit.is_foreign,
        evidence=case.worst.evidence if case.worst else "untested",
        summary=wording.summary(case),
        explanation=tuple(wording.explanation(case)),
        advice=tuple(advice.advice(case, remedies)),
        not_covered=tuple(advice.not_covered(case)),
        patch=advice.patch(case),
        patch_edit=advice.switch(case),
        patch_instruction=advice.patch_instruction(case),
        waits=tuple(parts.waits(case)),
        memory=parts.memory(case),
        network=tuple(parts.requests(case)),
        recorded=settings.recorded,
        not_reproduced=bool(case.not_reproduced),
        remedies=remedies,
        slow=not cold.got_through or cold.window_ms >= SLOW_FROM["cold"].plugin_ms,
        cold=cold,
        warm=prestep_of(waits["warm"], trace.plugins) if "warm" in waits else NOT_RUN,
        interventions=tuple(parts.interventions(case)),
        session_id=settings.session_id,
        release=settings.release,
        build=settings.build or f"release {settings.release}",
        profile=settings.profile,
        seq=first.seq,
        surface_nodes=first.surface_nodes,
        load_ms=waits["open"].ms if "open" in waits and waits["open"].works else None,
        plugins=plugins,
        plugins_loaded=tuple(plugin.name for plugin in plugins),
        plugins_left_out=trace.plugins_left_out,
        adaptations=settings.adaptations,
        network_isolated=settings.network_isolated,
    )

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


class Stall(msgspec.Struct, frozen=True, kw_only=True):
    """One time that the user's own DSH kept them waiting."""

    kind: str  # The name of a wait.
    ms: float  # A lower bound, unless it ended.
    culprit: str | None  # None for DSH itself.
    package: str | None
    started: str  # The wait, in UTC.
    ended: bool
    where: str | None  # The function, listener or route.
    call: str | None  # A service call, or `a server`.
    session_id: str | None


class TurnTime(msgspec.Struct, frozen=True, kw_only=True):
    """Whose time the turns of a recording were. A plugin may work while the model does."""

    turns: int
    total_ms: float
    model_ms: float
    tools_ms: float
    approval_ms: float
    plugins_ms: float


class Blame(Tabular, msgspec.Struct, kw_only=True):
    """Only `cause`, `patch_file`, `report` and `cpuprofile` can hold a path or a plugin's words."""

    verdict: BlameVerdict
    culprit: str | None  # The name that the plugin behind the worst thing seen exports.
    package: str | None  # What the user installed.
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
    session_id: str | None
    profile: str | None
    plugins: tuple[parts.LoadedPlugin, ...]  # Besides the stock ones.
    plugins_loaded: tuple[str, ...]
    # Of a recording:
    stalls: tuple[Stall, ...] = ()
    turn_time: TurnTime | None = None
    # Of a copy:
    preface: str | None = None  # Said first, if the user's wait is the model's or a tool's.
    network: tuple[parts.RefusedRequest, ...] = ()
    recorded: tuple[Recorded, ...] = ()  # The longest preSteps of the user's own log.
    not_reproduced: bool = False
    remedies: tuple[parts.TriedRemedy, ...] = ()
    slow: bool | None = None  # The cold preStep took half a second, or never ended.
    cold: TurnBlame = NOT_RUN
    warm: TurnBlame = NOT_RUN
    interventions: tuple[parts.Intervention, ...] = ()
    release: str | None = None
    build: str | None = None
    seq: int | None = None
    surface_nodes: int | None = None
    load_ms: float | None = None
    plugins_left_out: tuple[str, ...] = ()
    adaptations: tuple[str, ...] = ()
    network_isolated: bool = False
    report: Path | None = None
    cpuprofile: Path | None = None

    def package_of(self, name: str | None) -> str | None:
        return next((plugin.package for plugin in self.plugins if plugin.name == name), name)

    def locate_patch(self, profile: Path) -> None:
        """Records do not say where the DSH home is."""
        if self.patch_edit:
            self.patch_file = profile.parents[1] / self.patch_edit.file
            self.patch_instruction = self.patch_edit.instruction_for(str(self.patch_file))

    def table_rows(self) -> Sequence[object]:
        if self.evidence == "observed":
            return self.stalls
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
        if self.evidence == "observed":
            return Stall.__struct_fields__
        return ("state", "plugin", "stock", "charged_ms", "cpu_ms", "wait_ms", "where")


def analyse(settings: Settings, processes: Sequence[BlameProcess]) -> Blame:
    return answer(BlameCase(settings, processes))


def answer(case: BlameCase) -> Blame:
    settings, waits, culprit = case.settings, case.first.waits, case.culprit
    # A process that never reaches its cold turn is described by the wait in which it ended.
    first = waits.get("cold") or [*waits.values()][-1]
    trace = case.first.trace
    cold = prestep_of(first, trace.plugins)
    remedies, plugins = (
        tuple(parts.remedies(case)),
        tuple(parts.LoadedPlugin.of(p) for p in case.plugins.values() if p.is_foreign),
    )
    return Blame(
        verdict=verdict_of(case),
        culprit=culprit.name if culprit else None,
        package=culprit.package if culprit and culprit.is_foreign else None,
        culprit_is_stock=culprit is not None and not culprit.is_foreign,
        evidence=case.worst.evidence if case.worst else "untested",
        preface=wording.preface(case),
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

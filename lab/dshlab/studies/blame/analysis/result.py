"""The answer of `blame`, from its records."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace as amend

from dshlab.display import Tabular
from dshlab.studies.blame.analysis import advice, parts, wording
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.edits import DisablingEdit, edits_for, switch_of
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
    """Only `cause` can hold a plugin's words. As its records rebuild it, it holds no path."""

    verdict: BlameVerdict
    culprit: str | None  # The name that the plugin behind the worst thing seen exports.
    package: str | None  # What the user installed.
    culprit_is_stock: bool
    evidence: Evidence
    summary: str
    proof: str | None = None  # What a rerun showed of that. It also opens the explanation.
    cause: str | None = None  # The error's words, where something fails. They are not recorded.
    explanation: tuple[str, ...]
    advice: tuple[str, ...]
    not_covered: tuple[str, ...]
    unmeasured: str  # The gist of that.
    folder: Path | None = None  # Where the culprit's package is installed.
    edits: tuple[DisablingEdit, ...]  # They disable every culprit. Make them in this order.
    patch: str | None  # YAML rows that disable the culprit, and the others of the same edit.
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
    preface: str | None = None  # If the user's wait is the model's or a tool's.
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

    def locate(self, profile: Path) -> None:
        """Records do not say where the DSH home is."""
        home = profile.parents[1]
        self.edits = tuple(
            amend(edit, instruction=edit.switch.instruction_for(str(home / edit.switch.file)))
            for edit in self.edits
        )
        if self.patch_edit:
            self.patch_file = home / self.patch_edit.file
            self.patch_instruction = self.patch_edit.instruction_for(str(self.patch_file))
        if self.package and (folder := profile / "node_modules" / self.package).is_dir():
            self.folder = folder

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
    package = culprit.package if culprit and culprit.is_foreign else None
    edits = edits_for(advice.switches(case))
    switch, patch = switch_of(package, edits), advice.untried_patch(case)
    instruction = patch and advice.UNTRIED_INSTRUCTION
    if switch:
        patch, instruction = switch.patch, switch.instruction_for(None)
    return Blame(
        verdict=verdict_of(case),
        culprit=culprit.name if culprit else None,
        package=package,
        culprit_is_stock=culprit is not None and not culprit.is_foreign,
        evidence=case.worst.evidence if case.worst else "untested",
        preface=wording.preface(case),
        summary=wording.summary(case),
        proof=wording.proof(case),
        explanation=tuple(wording.explanation(case)),
        advice=tuple(advice.advice(case, remedies)),
        not_covered=tuple(advice.not_covered(case)),
        unmeasured=advice.unmeasured(case),
        edits=edits,
        patch=patch,
        patch_edit=switch,
        patch_instruction=instruction,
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

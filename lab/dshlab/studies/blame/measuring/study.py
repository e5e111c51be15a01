"""The processes behind one answer. `analysis.inquiry` says which are needed."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import HarnessUnavailable, Setup
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.harness.releases import NEWEST
from dshlab.log.diagnosis import Diagnosis
from dshlab.progress import progress
from dshlab.studies.blame.analysis.inquiry import Conclusion, inquire
from dshlab.studies.blame.analysis.processes import RunVariant, TimedProcess
from dshlab.studies.blame.analysis.symptoms import symptoms
from dshlab.studies.blame.measuring.recorded import has_plugin_events, log_faults, recorded_waits
from dshlab.studies.blame.measuring.remedies import try_remedies
from dshlab.studies.blame.measuring.run import SAMPLE_INTERVAL_MS, Seen, observe
from dshlab.studies.blame.measuring.sources import wellformed
from dshlab.studies.blame.measuring.switches import switch_for
from dshlab.studies.blame.measuring.usual import with_usual_cost
from dshlab.studies.blame.records import (
    BLAME,
    MISMATCH,
    WRONG_GUESS,
    Observation,
    PluginInfo,
    Settings,
)
from dshlab.synth import Recipe, generate

_SLOW_MACHINE_ALLOWANCE_S = 60


def record_blame(
    log: Path, setup: Setup, timeout_s: float, folder: Path, *, remedies: bool = True
) -> str | None:
    """Save every process as it ends. Returns the words of the error that ended a wait, if any."""
    diagnosis = Diagnosis(log)
    header = diagnosis.reader.header
    is_build_chosen = bool(setup.release or setup.dsh or not setup.profile)
    with prepared_copy(log, setup) as copy, progress("blame", None) as bar:
        runner = _Runner(copy, timeout_s)
        seen = runner.run(RunVariant())
        if isinstance(seen, Missing):
            raise seen.error
        settings = Settings(
            session_id=wellformed(header.id),
            log_format=header.version,
            release=copy.build.version,
            profile=setup.profile.name if setup.profile else None,
            timeout_s=timeout_s,
            sample_interval_ms=SAMPLE_INTERVAL_MS,
            network_isolated=seen.network_isolated,
            adaptations=(*copy.adaptations, *_preset_note(header.agent_preset, seen)),
            build=seen.build,
            has_workspace=setup.workspace is not None,
            not_measured=seen.not_measured,
            recorded=tuple(recorded_waits(diagnosis.turns)),
            log_faults=tuple(dict.fromkeys(log_faults(diagnosis, copy.release))),
            is_build_guessed=copy.build.is_pinned and not is_build_chosen,
            has_plugin_events=has_plugin_events(diagnosis, copy.release),
            missing_preset=wellformed(seen.missing_preset[:80])
            if seen.missing_preset and setup.profile
            else None,
            data_left_out=seen.data_left_out,
        )
        known: dict[object, TimedProcess] = {}
        causes: dict[RunVariant, str | None] = {}
        with BLAME.create(folder, settings) as save:

            def keep(variant: RunVariant, result: Seen | Missing) -> TimedProcess:
                plugins = {key: p for one in known.values() for key, p in one.plugins.items()}
                waits = [
                    _in_context(wait, settings, copy)
                    for wait in _as_records(variant, result, plugins, setup.profile)
                ]
                for wait in waits:
                    save(wait)
                bar.update()
                causes[variant] = result.cause if isinstance(result, Seen) else None
                return known.setdefault(variant.identity, TimedProcess(waits))

            def ask(variant: RunVariant) -> TimedProcess:
                return known.get(variant.identity) or keep(variant, runner.run(variant))

            conclusions = inquire(keep(RunVariant(), seen), ask)
            if conclusions and remedies:
                for variant, result in try_remedies(conclusions[0], log, copy, timeout_s):
                    keep(variant, result)
        failure = next((found for found in conclusions if found.kind == "fails"), None)
        error: Exception | None = seen.error if failure and _is_no_verdict(failure) else None
        if failure and not failure.is_foreign:
            error = runner.fault_of_the_lab() or error
        if error:
            BLAME.path(folder).unlink()
            raise error
        return causes[failure.seen_in.variant] if failure else seen.cause


class _Runner:
    """Runs processes, and once more where the first try says nothing about the plugins."""

    def __init__(self, copy: PreparedCopy, timeout_s: float) -> None:
        self._copy, self._timeout_s = copy, timeout_s
        self._scheduler = Scheduler("blame")
        self._boot_timeout_s: float | None = None

    def run(self, variant: RunVariant) -> Seen | Missing:
        seen = self._attempt(variant)
        if isinstance(seen, Missing) or seen.waits[0].returned:
            return seen
        boot = seen.waits[0]
        if not symptoms(TimedProcess([boot]))[0].is_stock:
            return seen
        if boot.outcome == "timeout" and self._boot_timeout_s is None:
            self._boot_timeout_s = self._timeout_s + _SLOW_MACHINE_ALLOWANCE_S
            return self._attempt(variant)
        return self._attempt(variant) if boot.error_code in ("unknown", "killed") else seen

    def fault_of_the_lab(self) -> HarnessUnavailable | None:
        """A failure says nothing of a session if a tiny one fails too, with no plugin."""
        copy = self._copy
        log = generate(Recipe(200, copy.release.log_format), copy.scratch / "control.zstd").path
        stock = Setup(release=copy.setup.release, dsh=copy.setup.dsh)
        seen = self._scheduler.attempt(lambda: observe(log, stock, _SLOW_MACHINE_ALLOWANCE_S))
        if isinstance(seen, Seen) and seen.waits[-1].outcome == "completed":
            return None
        return HarnessUnavailable(
            "The lab cannot run DSH here, even on a small session with no plugin: "
            f"{seen.cause if isinstance(seen, Seen) else seen.error} "
            "Check this machine's limits on memory, such as `ulimit -v`."
        )

    def _attempt(self, variant: RunVariant) -> Seen | Missing:
        is_held = variant.condition == "held"
        return self._scheduler.attempt(
            lambda: observe(
                self._copy.path,
                replace(self._copy.setup, hold_network=is_held),
                self._timeout_s,
                without=variant.without,
                linger=not is_held,
                boot_timeout_s=self._boot_timeout_s,
                provider=self._copy.provider,
            )
        )


def _as_records(
    variant: RunVariant,
    seen: Seen | Missing,
    plugins: Mapping[str, PluginInfo],
    profile: Path | None,
) -> list[Observation]:
    """A rerun counts only if its plugins did go. It says how the user can disable them too."""
    if isinstance(seen, Missing):
        waits = [Observation(state="boot", stage="start", outcome="missing", error_code=seen.kind)]
    elif any(plugin.key in variant.without for plugin in seen.waits[0].plugins):
        waits = [Observation(state="boot", stage="start", outcome="refused")]
    else:
        first, *rest = seen.waits
        plugin = plugins.get(variant.without[-1]) if variant.without else None
        if profile and plugin and plugin.origin == "profile":
            stranded = [one for one in first.plugins if one.key in first.stranded]
            first = amend(first, switch=switch_for(profile, plugin, stranded))
        waits = [first, *rest]
    release = NEWEST.version if variant.condition == "newest" else None
    return [amend(wait, **variant._asdict(), release=release) for wait in waits]


def _in_context(wait: Observation, settings: Settings, copy: PreparedCopy) -> Observation:
    """With what one process cannot know: the size of the log, and why this build ran."""
    if wait.error_code == MISMATCH and settings.is_build_guessed:
        return amend(wait, error_code=WRONG_GUESS)
    migrates = settings.log_format < copy.build.log_format
    return with_usual_cost(wait, copy.plain_mb, migrates=migrates)


def _is_no_verdict(failure: Conclusion) -> bool:
    """A harness that cannot start or open the log, with no plugin to blame, is an error."""
    seen = failure.seen_in.waits[failure.state].seen
    is_explained = failure.is_foreign or failure.doubt or seen.error_code == "out-of-memory"
    return seen.stage != "turn" and not is_explained


def _preset_note(preset: str | None, seen: Seen) -> list[str]:
    if missing := seen.missing_preset:
        return [f"Agent preset {missing[:80]!r} is not there, so the default one is mounted."]
    if preset is None or any("agent-preset" in plugin.row for plugin in seen.waits[-1].plugins):
        return []
    return [f"Agent preset {preset[:80]!r} is not mounted: only a web profile has presets."]

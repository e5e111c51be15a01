"""The processes behind one answer. `analysis.inquiry` says which are needed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace as amend

from dshlab.diagnosis.examination import Diagnosis
from dshlab.engine.instruments import SAMPLE_INTERVAL_MS
from dshlab.engine.process import SLOW_MACHINE_ALLOWANCE_S, Run, play
from dshlab.engine.script import Instruments, Script
from dshlab.engine.shaping import long_turn_like
from dshlab.harness import HarnessUnavailable, Setup
from dshlab.harness.builds.releases import NEWEST
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.progress import progress
from dshlab.recorder.sources import wellformed
from dshlab.recorder.trace import MISMATCH, PluginInfo, ProcessTrace
from dshlab.report.time_use import parts_of
from dshlab.report.trace import trace as trace_log
from dshlab.studies.blame.analysis.inquiry import Conclusion, inquire, remedies_for
from dshlab.studies.blame.analysis.symptoms import needs_the_long_turn
from dshlab.studies.blame.measuring.recorded import has_plugin_events, log_faults, recorded_waits
from dshlab.studies.blame.measuring.remedies import is_behind_newest, try_remedies
from dshlab.studies.blame.measuring.reopening import play_and_reopen
from dshlab.studies.blame.measuring.switches import switch_for
from dshlab.studies.blame.measuring.usual import with_usual_cost
from dshlab.studies.blame.records import BLAME, WRONG_GUESS, BlameProcess, RunVariant, Settings
from dshlab.synth import Recipe, generate

RECENT_TURNS = 20  # They stand for the wait that brought the user here.


class Findings(NamedTuple):
    settings: Settings
    processes: Sequence[BlameProcess]
    cause: str | None  # The words of the error that ended a wait. They are not recorded.


def record_blame(
    log: Path,
    setup: Setup,
    timeout_s: float,
    folder: Path,
    *,
    remedies: bool,
    on_verdict: Callable[[Findings], object],
    on_findings: Callable[[Findings], object],
) -> Findings:
    """Save every process as it ends. `on_findings` is called only if remedies follow."""
    diagnosis = Diagnosis(log)
    header = diagnosis.reader.header
    is_build_chosen = bool(setup.release or setup.dsh or not setup.profile)
    with prepared_copy(log, setup) as copy, progress("blame", None) as bar:
        past = trace_log(copy.path)  # Unlike the original, the copy has no damage.
        script = Script(steps=(*Script().steps, long_turn_like(past.steps)), timeout_s=timeout_s)
        recent = past.turns[-RECENT_TURNS:]
        seen = _play(RunVariant(), copy, script)
        if seen.trace.failure and seen.error:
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
            recent_turns=len(recent),
            recent_parts_ms=parts_of(recent),
            log_faults=tuple(dict.fromkeys(log_faults(diagnosis, copy.release))),
            is_build_guessed=copy.build.is_pinned and not is_build_chosen,
            has_plugin_events=has_plugin_events(diagnosis, copy.release),
            missing_preset=wellformed(seen.missing_preset[:80])
            if seen.missing_preset and setup.profile
            else None,
            data_left_out=seen.data_left_out,
            has_upgrade=is_behind_newest(diagnosis, copy),
        )
        known: dict[object, BlameProcess] = {}
        causes: dict[RunVariant, str | None] = {}
        with BLAME.create(folder, settings) as save:

            def keep(variant: RunVariant, run: Run) -> BlameProcess:
                plugins = {key: p for one in known.values() for key, p in one.plugins.items()}
                process = _in_context(
                    _as_record(variant, run.trace, plugins, setup.profile), settings, copy
                )
                save(process)
                bar.update()
                causes[variant] = run.cause
                return known.setdefault(variant.identity, process)

            def ask(variant: RunVariant) -> BlameProcess:
                return known.get(variant.identity) or keep(variant, _play(variant, copy, script))

            def findings(*conclusions: Conclusion) -> Findings:
                failed = (found.seen_in.variant for found in conclusions if found.kind == "fails")
                return Findings(settings, [*known.values()], causes[next(failed, RunVariant())])

            def tell_verdict(worst: Conclusion) -> None:
                with bar.hidden():
                    on_verdict(findings(worst))

            first = keep(RunVariant(), seen)
            if not needs_the_long_turn(first):
                script = replace(script, steps=Script().steps)
            conclusions = inquire(first, ask, tell_verdict)
            error = _instead_of_a_verdict(conclusions, seen, copy)
            if remedies and not error and conclusions and remedies_for(conclusions[0]):
                with bar.hidden():
                    on_findings(findings(*conclusions))
                for variant, result in try_remedies(
                    conclusions[0], log, copy, script, may_upgrade=settings.has_upgrade
                ):
                    keep(variant, result)
        if error:
            BLAME.path(folder).unlink()
            raise error
        return findings(*conclusions)


def _play(variant: RunVariant, copy: PreparedCopy, script: Script) -> Run:
    is_held = variant.condition == "held"
    instruments = Instruments(variant.without, linger=not is_held, provider=copy.provider)
    if is_held:  # A long turn would only wait for the server again at each step.
        held = Script(timeout_s=script.timeout_s, instruments=instruments)
        return play(replace(copy.setup, hold_network=True), copy.path, held)
    script = replace(script, instruments=instruments)
    return play_and_reopen(copy.setup, copy.path, script, copy.scratch)


def _fault_of_the_lab(copy: PreparedCopy) -> HarnessUnavailable | None:
    """A failure says nothing of a session if a tiny one fails too, with no plugin."""
    log = generate(Recipe(200, copy.release.log_format), copy.scratch / "control.zstd").path
    script = Script(timeout_s=SLOW_MACHINE_ALLOWANCE_S, instruments=Instruments())
    control = play(Setup(release=copy.setup.release, dsh=copy.setup.dsh), log, script)
    if not (control.trace.failure or control.trace.stopped):
        return None
    return HarnessUnavailable(
        f"The lab cannot run DSH here, even on a small session with no plugin: {control.cause} "
        "Check this machine's limits on memory, such as `ulimit -v`."
    )


def _as_record(
    variant: RunVariant,
    trace: ProcessTrace,
    plugins: Mapping[str, PluginInfo],
    profile: Path | None,
) -> BlameProcess:
    """A rerun counts only if its plugins did go. It says how the user can disable them too."""
    if any(plugin.key in variant.without for plugin in trace.plugins):
        trace = ProcessTrace(failure="failed")
    plugin, switch = plugins.get(variant.without[-1]) if variant.without else None, None
    if trace.waits and profile and plugin and plugin.origin == "profile":
        switch = switch_for(profile, plugin, [p for p in trace.plugins if p.key in trace.stranded])
    release = NEWEST.version if variant.condition == "newest" else None
    return BlameProcess(variant, trace, switch, release)


def _in_context(process: BlameProcess, settings: Settings, copy: PreparedCopy) -> BlameProcess:
    """With what one process cannot know: the size of the log, and why this build ran."""
    boot = process.trace.wait("boot")
    if boot and boot.error_code == MISMATCH and settings.is_build_guessed:
        trace = amend(process.trace, waits=[amend(boot, error_code=WRONG_GUESS)])
        return amend(process, trace=trace)
    migrates = settings.log_format < copy.build.log_format
    return with_usual_cost(process, copy.plain_mb, migrates=migrates)


def _instead_of_a_verdict(
    conclusions: Sequence[Conclusion], first: Run, copy: PreparedCopy
) -> Exception | None:
    """A harness that cannot start or open the log, with no plugin to blame, is an error."""
    failure = next((found for found in conclusions if found.kind == "fails"), None)
    if failure is None or failure.is_foreign:
        return None
    is_verdict = failure.wait.is_turn or failure.doubt or failure.wait.error_code == "out-of-memory"
    return _fault_of_the_lab(copy) or (None if is_verdict else first.error)


def _preset_note(preset: str | None, seen: Run) -> list[str]:
    if missing := seen.missing_preset:
        return [f"Agent preset {missing[:80]!r} is not there, so the default one is mounted."]
    if preset is None or any("agent-preset" in plugin.row for plugin in seen.trace.plugins):
        return []
    return [f"Agent preset {preset[:80]!r} is not mounted: only a web profile has presets."]

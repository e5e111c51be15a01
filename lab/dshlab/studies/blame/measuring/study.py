"""The runs behind one answer: the session as it is, then again without each suspect."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from dshlab.harness import HarnessError, Setup
from dshlab.harness.copies import prepared_copy
from dshlab.harness.sandbox import can_isolate_network
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.studies.blame.analysis.attribution import attribute
from dshlab.studies.blame.analysis.intervention import (
    cures,
    is_worth_searching,
    relieves,
    top_suspect,
)
from dshlab.studies.blame.measuring.run import SAMPLE_INTERVAL_MS, Subject
from dshlab.studies.blame.measuring.sources import wellformed
from dshlab.studies.blame.records import BLAME, Observation, PluginInfo, Settings

Rerun = Callable[[Sequence[PluginInfo]], Observation]


def record_blame(log: Path | str, setup: Setup, timeout_s: float, folder: Path) -> None:
    """Save every observation as it is made."""
    header = LogText(log).header
    with prepared_copy(log, setup) as adapted, progress("blame", None, " turns") as bar:
        release, setup = adapted.release, adapted.setup
        subject = Subject(adapted.path, setup, timeout_s)
        turns = subject.observe(("cold", "warm"))
        cold = next(turns)
        settings = Settings(
            session_id=wellformed(header.id),
            log_format=header.version,
            release=release.version,
            profile=setup.profile.name if setup.profile else None,
            timeout_s=timeout_s,
            sample_interval_ms=SAMPLE_INTERVAL_MS,
            network_isolated=can_isolate_network(),
            adaptations=(*adapted.adaptations, *_preset_note(header.agent_preset, cold)),
        )
        with BLAME.create(folder, settings) as save:

            def keep(observation: Observation) -> Observation:
                save(observation)
                bar.update()
                return observation

            keep(cold)
            for warm in turns:
                keep(warm)
            _intervene(cold, lambda plugins: keep(_cold_without(subject, plugins, cold)))


def _intervene(cold: Observation, rerun: Rerun) -> None:
    blamed = attribute(cold)
    suspect = top_suspect(blamed)
    worth_searching = is_worth_searching(blamed)
    plugins = {plugin.key: plugin for plugin in cold.plugins}
    foreign = [plugin for plugin in cold.plugins if plugin.is_foreign]
    if suspect and (worth_searching or not suspect.stock):
        confirmed = relieves(blamed, suspect, attribute(rerun([plugins[suspect.key]])))
        if confirmed and not suspect.stock:
            return
    # Samples cannot see every cause: a plugin may only make stock code do more, or crash it.
    if foreign and worth_searching and [p.key for p in foreign] != [suspect and suspect.key]:
        _eliminate(foreign, lambda group: cures(blamed, attribute(rerun(group))))


def _eliminate(
    suspects: Sequence[PluginInfo], is_cured_without: Callable[[Sequence[PluginInfo]], bool]
) -> None:
    """Halve the suspects until one is left, and make sure that it has been removed by itself."""
    if not is_cured_without(suspects):
        return
    tested = True
    while len(suspects) > 1:
        half = len(suspects) // 2
        tested = is_cured_without(suspects[:half])
        suspects = suspects[:half] if tested else suspects[half:]
    if not tested:
        is_cured_without(suspects)


def _cold_without(
    subject: Subject, plugins: Sequence[PluginInfo], first: Observation
) -> Observation:
    modules = {plugin.module for plugin in plugins}

    def loaded(observation: Observation) -> int:
        return sum(plugin.module in modules for plugin in observation.plugins)

    with suppress(HarnessError):  # Other rows may need one of these.
        (rerun,) = subject.observe(("cold",), plugins)
        if loaded(rerun) < loaded(first):  # No patch reaches a preset's rows, or a row with no id.
            return rerun
    keys = tuple(plugin.key for plugin in plugins)
    return Observation(state="cold", without=keys, stage="start", outcome="refused")


def _preset_note(preset: str | None, cold: Observation) -> list[str]:
    if preset is None or any("agent-preset" in plugin.row for plugin in cold.plugins):
        return []
    return [f"Agent preset {preset[:80]!r} is not mounted: only a web profile has presets."]

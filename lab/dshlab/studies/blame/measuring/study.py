"""The processes behind one answer. `analysis.inquiry` says which are needed."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import Harness, HarnessError, Setup, is_installed
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.harness.releases import NEWEST
from dshlab.log.errors import LogError
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.studies.blame.analysis.inquiry import Conclusion, inquire, remedies_for
from dshlab.studies.blame.analysis.processes import TimedProcess, Variant
from dshlab.studies.blame.analysis.symptoms import symptoms
from dshlab.studies.blame.measuring.recorded import recorded_waits, without_quotations
from dshlab.studies.blame.measuring.run import SAMPLE_INTERVAL_MS, Seen, observe
from dshlab.studies.blame.measuring.sources import wellformed
from dshlab.studies.blame.measuring.switches import switch_for
from dshlab.studies.blame.records import BLAME, Observation, Recorded, Settings, State

REMEDIES_LIMIT_S = 120
_SLOW_MACHINE_ALLOWANCE_S = 60


def record_blame(
    log: Path, setup: Setup, timeout_s: float, folder: Path, *, remedies: bool = True
) -> str | None:
    """Save every process as it ends. Returns the words of the error that ended a wait, if any."""
    header = LogText(log).header
    with prepared_copy(log, setup) as copy, progress("blame", None, " waits") as bar:
        runner = _Runner(log, copy, timeout_s)
        seen = runner.first()
        settings = Settings(
            session_id=wellformed(header.id),
            log_format=header.version,
            release=copy.build.version,
            profile=setup.profile.name if setup.profile else None,
            timeout_s=timeout_s,
            sample_interval_ms=SAMPLE_INTERVAL_MS,
            network_isolated=seen.network_isolated,
            adaptations=(*copy.adaptations, *_preset_note(header.agent_preset, seen.waits[0])),
            build=seen.build,
            has_workspace=setup.workspace is not None,
            not_measured=seen.not_measured,
            recorded=tuple(_recorded(log)),
        )
        with BLAME.create(folder, settings) as save:
            runner.on_saved = lambda observation: (save(observation), bar.update())
            conclusions = inquire(runner.keep(Variant(), seen), runner.ask)
            worst = next(iter(conclusions), None)
            if worst and remedies:
                runner.try_remedies(worst)
        if worst and seen.error and worst.kind == "fails" and _is_no_verdict(worst):
            BLAME.path(folder).unlink()
            raise seen.error
        causes = (runner.causes.get(c.seen_in.variant) for c in conclusions if c.kind == "fails")
        cause = next(causes, None)
        return cause and without_quotations(cause, copy.path)


def _is_no_verdict(failure: Conclusion) -> bool:
    """A release that cannot start or open the log, with no plugin to blame, is an error."""
    is_memory = failure.seen_in.waits[failure.state].seen.error_code == "out-of-memory"
    is_early = failure.state == "open" or not failure.seen_in.foreign
    return is_early and not (failure.is_foreign or is_memory or failure.doubt)


class _Runner:
    def __init__(self, original: Path, copy: PreparedCopy, timeout_s: float) -> None:
        self._original, self._copy, self._timeout_s = original, copy, timeout_s
        self._scheduler = Scheduler("blame")
        self._boot_timeout_s: float | None = None
        self._known: dict[object, TimedProcess] = {}
        self.causes: dict[Variant, str | None] = {}
        self.on_saved: Callable[[Observation], object] = lambda _: None

    def first(self) -> Seen:
        seen = self._attempt(Variant())
        if isinstance(seen, Missing):
            raise seen.error
        return seen

    def ask(self, variant: Variant) -> TimedProcess:
        if variant.identity in self._known:
            return self._known[variant.identity]
        return self.keep(variant, self._attempt(variant))

    def keep(
        self, variant: Variant, seen: Seen | Missing, release: str | None = None
    ) -> TimedProcess:
        waits = [Observation(state="boot", stage="start", outcome="missing")]
        if isinstance(seen, Seen):
            waits, self.causes[variant] = self._checked(variant, seen.waits), seen.cause
        tags = {"without": variant.without, "condition": variant.condition, "release": release}
        waits = [amend(wait, **tags) for wait in waits]
        for wait in waits:
            self.on_saved(wait)
        process = self._known[variant.identity] = TimedProcess(waits)
        return process

    def try_remedies(self, worst: Conclusion) -> None:
        clock = Scheduler("remedies", time_limit_s=REMEDIES_LIMIT_S)
        is_whole = (
            worst.kind == "memory"
            or worst.seen_in.waits[worst.state].background_ms > worst.size / 2
        )
        until: State = "warm" if is_whole else worst.state
        for condition in remedies_for(worst):
            variant = Variant(worst.seen_in.variant.without, condition)
            run = partial(self._observe_remedy, variant, until, is_whole, clock)
            if condition == "compacted":
                self.keep(variant, clock.attempt(run))
            elif self._can_upgrade():
                with suppress(LogError):
                    self.keep(variant, clock.attempt(run), NEWEST.version)

    def _can_upgrade(self) -> bool:
        """A remedy is not worth a download of 300 MB that nobody asked for."""
        return self._copy.release != NEWEST and is_installed(NEWEST.version, stock_node=True)

    def _observe_remedy(
        self, variant: Variant, until: State, linger: bool, clock: Scheduler
    ) -> Seen:
        def run(log: Path, setup: Setup) -> Seen:
            timeout_s = clock.timeout_s(self._timeout_s)
            return observe(
                log, setup, timeout_s, without=variant.without, until=until, linger=linger
            )

        if variant.condition == "compacted":
            return run(self._compacted(clock.timeout_s(REMEDIES_LIMIT_S / 2)), self._copy.setup)
        with prepared_copy(
            self._original, replace(self._copy.setup, release=NEWEST.version, dsh=None)
        ) as new:
            return run(new.path, new.setup)

    def _compacted(self, timeout_s: float) -> Path:
        """Stock code compacts the copy, so that a plugin which hangs cannot stop that."""
        with Harness(
            replace(self._copy.setup, plugins=(), profile=None, workspace=None, web=False)
        ) as dsh:
            dsh.resume(self._copy.path, timeout_s=timeout_s)
            if dsh.compact(timeout_s=timeout_s).outcome != "compacted":
                raise HarnessError("`/compact` did not shorten the session.")
            folder = self._copy.scratch / "compacted"
            folder.mkdir(exist_ok=True)
            return Path(shutil.copy(dsh.log_path(), folder))

    def _attempt(self, variant: Variant) -> Seen | Missing:
        def run() -> Seen:
            return observe(
                self._copy.path,
                replace(self._copy.setup, hold_network=variant.condition == "held"),
                self._timeout_s,
                without=variant.without,
                linger=variant.condition != "held",
                boot_timeout_s=self._boot_timeout_s,
            )

        seen = self._scheduler.attempt(run)
        if isinstance(seen, Seen) and self._boot_timeout_s is None and _may_be_slow_machine(seen):
            self._boot_timeout_s = self._timeout_s + _SLOW_MACHINE_ALLOWANCE_S
            seen = self._scheduler.attempt(run)
        return seen

    def _checked(self, variant: Variant, waits: list[Observation]) -> list[Observation]:
        """A rerun counts only if its plugins did go, and says how the user can do the same."""
        first, profile = waits[0], self._copy.setup.profile
        if any(plugin.key in variant.without for plugin in first.plugins):
            return [Observation(state="boot", stage="start", outcome="refused")]
        known = {key: p for process in self._known.values() for key, p in process.plugins.items()}
        plugin = known.get(variant.without[-1]) if variant.without else None
        if profile is None or plugin is None or plugin.origin != "profile":
            return waits
        stranded = [one for one in first.plugins if one.key in first.stranded]
        return [amend(first, switch=switch_for(profile, plugin, stranded)), *waits[1:]]


def _may_be_slow_machine(seen: Seen) -> bool:
    """The boot was ended while no plugin of the user's was holding it."""
    return seen.waits[0].outcome == "timeout" and symptoms(TimedProcess(seen.waits))[0].is_stock


def _recorded(log: Path) -> Iterator[Recorded]:
    with suppress(LogError):  # The copy was repaired. The original has no times to trust.
        yield from recorded_waits(log)


def _preset_note(preset: str | None, first: Observation) -> list[str]:
    if preset is None or any("agent-preset" in plugin.row for plugin in first.plugins):
        return []
    return [f"Agent preset {preset[:80]!r} is not mounted: only a web profile has presets."]

"""Everything that the records of one run show, and the verdict that follows."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

from dshlab.log.errors import LabError
from dshlab.studies.blame.analysis.inquiry import Conclusion, inquire
from dshlab.studies.blame.analysis.processes import RunVariant, TimedProcess, processes
from dshlab.studies.blame.records import (
    REQUESTS,
    Observation,
    PluginInfo,
    Recorded,
    Settings,
    State,
)

BlameVerdict = Literal["clear", "slow", "hangs", "fails", "inconclusive"]
WAIT_NAMES: dict[State, str] = {
    "boot": "boot",
    "open": "open",
    "cold": "cold-turn",
    "warm": "warm-turn",
}
_RECORDED_SLOW_MS = 2000  # A healthy cold turn can take a second.
_REPRODUCED_SHARE = 1 / 4  # Machines differ by a few times.


class BlameCase:
    def __init__(self, settings: Settings, observations: Sequence[Observation]) -> None:
        self.settings = settings
        self.processes = processes(observations)
        self._by_variant = {process.variant.identity: process for process in self.processes}
        first = self.process(RunVariant())
        if first is None or not first.waits:
            raise LabError("These blame records hold no run. Run `dshlab blame` again.")
        self.first = first
        self.conclusions = inquire(first, self.process)
        self.plugins: dict[str, PluginInfo] = {}
        for process in self.processes:  # One may have ended before a plugin gave its name.
            for key, plugin in process.plugins.items():
                if key not in self.plugins or self.plugins[key].name == plugin.module:
                    self.plugins[key] = plugin

    def process(self, variant: RunVariant) -> TimedProcess | None:
        return self._by_variant.get(variant.identity)

    @property
    def worst(self) -> Conclusion | None:
        return next(iter(self.conclusions), None)

    @property
    def headline_run(self) -> TimedProcess:
        """A wait for a server shows only in the run that left its requests unanswered."""
        return self.worst.seen_in if self.worst and self.worst.kind == "network" else self.first

    @property
    def culprit(self) -> PluginInfo | None:
        worst = self.worst
        is_named = worst and worst.culprit and worst.doubt != "not-repeated"
        return self.plugins[worst.culprit or ""] if worst and is_named else None

    @cached_property
    def verdict(self) -> BlameVerdict:
        if (worst := self.worst) and worst.is_seen:
            return (
                "fails" if worst.kind == "fails" else "hangs" if worst.kind == "hangs" else "slow"
            )
        unmeasured = (
            self.settings.log_faults,
            self.not_reproduced,
            self.untested_askers,
            self.asked_for("model", "provider", "home"),
            self.settings.missing_preset,
            self.data_left_out,
            self.refused_runners,
            self.hidden_sleepers,
            self.workspace_readers,
            self.first.first.plugins_left_out,
        )
        return "inconclusive" if worst or any(unmeasured) else "clear"

    @cached_property
    def not_reproduced(self) -> list[Recorded]:
        """The long waits of the user's log that have no match here."""
        return [
            recorded
            for recorded in self.settings.recorded
            if (recorded.ms or 0) >= _RECORDED_SLOW_MS or not recorded.finished
            if not self._matches(recorded)
        ]

    @property
    def data_left_out(self) -> tuple[str, ...]:
        """The largest stores are the likeliest to make their plugins slow."""
        return self.settings.data_left_out if self.first.foreign else ()

    @property
    def workspace_readers(self) -> list[str]:
        """Plugins whose cost may follow the size of the project, which was not there."""
        return [] if self.settings.has_workspace else self.asked_for("listed", "ran")

    @property
    def refused_runners(self) -> list[str]:
        """Plugins that may have been spared the time of a program, as the lab refused it."""
        refused = self.asked_for("denied")
        return [key for key in self.asked_for("ran", "started") if key in refused]

    @property
    def preset_keepers(self) -> list[str]:
        """If the culprit is a row of an agent preset: the plugins that may undo an edit of it."""
        if not (self.culprit and self.culprit.is_of_a_preset):
            return []
        return [key for key in self.asked_for("presets") if not self.plugins[key].is_of_a_preset]

    @property
    def hidden_sleepers(self) -> list[str]:
        """Plugins whose load outlasted a long timer of theirs, and yet delayed nothing here."""
        named = {key for found in self.conclusions for key in (found.culprit, *found.group)}
        return [key for key in self.asked_for("slept") if key not in named]

    @property
    def untested_askers(self) -> list[str]:
        """Plugins with a refused request, and no run that shows whether they wait for it."""
        held = [p for p in self.processes if p.variant.condition == "held" and p.ran_to_the_end]
        tested = {key for process in held for key in process.plugins}
        tested -= self.first.asked_for("ran", "started")  # A program's requests cannot be held.
        tested |= {c.culprit or "" for c in self.conclusions if c.kind == "network"}
        return [key for key in self.asked_for(*REQUESTS) if key not in tested]

    def asked_for(self, *kinds: str) -> list[str]:
        return sorted(self.first.asked_for(*kinds) & self.plugins.keys())

    def name(self, key: str | None) -> str | None:
        return self.plugins[key].name if key in self.plugins and key else None

    def names(self, keys: Sequence[str]) -> str:
        *others, last = dict.fromkeys(self.plugins[key].name for key in keys) or [""]
        return f"{', '.join(others)} and {last}" if others else last

    def _matches(self, recorded: Recorded) -> bool:
        wait = self.first.waits.get(recorded.state)
        if wait is None or wait.is_stuck:
            return wait is not None
        is_slow = any(c.is_seen and c.state == recorded.state for c in self.conclusions)
        return is_slow and wait.ms >= _REPRODUCED_SHARE * (recorded.ms or 0)

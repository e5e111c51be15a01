"""Everything that the records of one run show."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from dshlab.diagnosis.rules import RELEASES
from dshlab.log.errors import LabError
from dshlab.recorder.sources import given_name
from dshlab.recorder.trace import PluginInfo, WaitKind
from dshlab.studies.blame.analysis.commands import Commands
from dshlab.studies.blame.analysis.inquiry import Conclusion, inquire
from dshlab.studies.blame.records import BlameProcess, Recorded, RunVariant, Settings
from dshlab.text import listed, shell_word

WAIT_NAMES: dict[WaitKind, str] = {
    "boot": "boot",
    "open": "open",
    "cold": "cold-turn",
    "warm": "warm-turn",
    "long": "long-turn",
    "reopen": "reopen",
    "freeze": "freeze",
}
_RECORDED_SLOW_MS = 2000  # A healthy cold turn can take a second.
_REPRODUCED_SHARE = 1 / 4  # Machines differ by a few times.


class BlameCase:
    def __init__(
        self,
        settings: Settings,
        processes: Sequence[BlameProcess],
        commands: Commands | None = None,
    ) -> None:
        """`commands` may hold paths of the user's, which records and reports do not."""
        self.settings: Settings = settings
        profile = (f"--profile {shell_word(settings.profile)}",) if settings.profile else ()
        self.commands = commands or Commands(settings.session_id, profile)
        self.on_newest_release = self.commands.again("--release", [*RELEASES][-1])
        self.processes = processes
        self._by_variant = {process.variant.identity: process for process in self.processes}
        first = self.process(RunVariant())
        if first is None or not first.waits:
            raise LabError("These blame records hold no run. Run `dshlab blame` again.")
        self.first: BlameProcess = first
        self.conclusions = inquire(first, self.process)
        self.seen = [found for found in self.conclusions if found.is_seen]
        self.plugins: dict[str, PluginInfo] = {}
        for process in self.processes:  # One may have ended before a plugin gave its name.
            for key, plugin in process.plugins.items():
                if key not in self.plugins or self.plugins[key].name == plugin.module:
                    self.plugins[key] = plugin

    def process(self, variant: RunVariant) -> BlameProcess | None:
        return self._by_variant.get(variant.identity)

    @property
    def worst(self) -> Conclusion | None:
        return next(iter(self.conclusions), None)

    @property
    def headline_run(self) -> BlameProcess:
        """A wait for a server shows only in the run that left its requests unanswered."""
        return self.worst.seen_in if self.worst and self.worst.kind == "network" else self.first

    @property
    def culprit(self) -> PluginInfo | None:
        worst = self.worst
        is_named = worst and worst.culprit and worst.doubt != "not-repeated"
        return self.plugins[worst.culprit or ""] if worst and is_named else None

    @cached_property
    def not_reproduced(self) -> list[Recorded]:
        """The long waits of the user's log that have no match here."""
        return [
            recorded
            for recorded in self.settings.recorded
            if (recorded.ms or 0) >= _RECORDED_SLOW_MS or not recorded.finished
            if not self._matches(recorded)
        ]

    def preset_keepers(self, found: Conclusion) -> list[str]:
        """If its culprit is a row of an agent preset: the plugins that may undo an edit of it."""
        if not self.plugins[found.culprit or ""].is_of_a_preset:
            return []
        return [key for key in self.asked_for("presets") if not self.plugins[key].is_of_a_preset]

    def asked_for(self, *kinds: str) -> list[str]:
        return sorted(self.first.trace.asked_for(*kinds) & self.plugins.keys())

    def name(self, key: str | None) -> str | None:
        """The one that it exports, for JSON. People get the `package`."""
        return self.plugins[key].name if key in self.plugins and key else None

    def package(self, key: str | None) -> str | None:
        return self.plugins[key].package if key in self.plugins and key else None

    def package_named(self, name: str | None) -> str | None:
        return next((p.package for p in self.plugins.values() if p.name == name), name)

    def packages(self, keys: Iterable[str]) -> str:
        """What is no plugin's key is its own name."""
        return listed(dict.fromkeys(self.package(key) or key for key in keys))

    def packages_of_rows(self, rows: Iterable[str]) -> list[str]:
        by_row = {plugin.row: plugin.package for plugin in self.plugins.values()}
        return [*dict.fromkeys(by_row.get(row) or given_name(row) for row in rows)]

    def _matches(self, recorded: Recorded) -> bool:
        wait = self.first.waits.get(recorded.state)
        if wait is None or wait.is_stuck:
            return wait is not None
        is_slow = any(found.state == recorded.state for found in self.seen)
        return is_slow and wait.cost_ms >= _REPRODUCED_SHARE * (recorded.ms or 0)

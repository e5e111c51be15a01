"""One process of the real harness in the poisoning study, and what is observed of its turns."""

import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

from msgspec.structs import replace

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.poison import SCHEDULER_SIGNATURE
from dshlab.harness import Harness, LogRefused, Plugin, Reply, Setup, ToolCall, bundled_plugin
from dshlab.repair.results import NOT_STARTED, OUTCOME_UNKNOWN
from dshlab.studies.poison.records import Phase, PoisonTurn

_CALLS_PER_STEP = 100
_TURN_TIMEOUT_S = 60


@dataclass(frozen=True)
class Conditions:
    release: str
    tools_copies: int | None = None  # None leaves the module loader alone.
    shared_symbol: bool = False
    withhold_closing: bool = False
    fixes: tuple[Plugin, ...] = ()

    def setup(self) -> Setup:
        plugins = self.fixes + (closing_plugin("withhold"),) * self.withhold_closing
        if self.tools_copies is None:
            return Setup(release=self.release, plugins=plugins)
        loader = bundled_plugin("poison-tools-loader")
        query = f"copies={self.tools_copies}&symbol={'shared' if self.shared_symbol else 'own'}"
        return Setup(
            release=self.release,
            plugins=(*plugins, loader),
            env={"NODE_OPTIONS": f"--import={loader.path.as_uri()}?{query}"},
            stock_node=True,
        )


def closing_plugin(mode: str) -> Plugin:
    outcomes = {"unknown": OUTCOME_UNKNOWN._asdict(), "notStarted": NOT_STARTED._asdict()}
    return bundled_plugin("poison-closing", mode=mode, outcomes=outcomes)


class PoisonTrial(Harness):
    def __init__(
        self, conditions: Conditions, arm: str, written_by: str, save: Callable[[PoisonTurn], None]
    ) -> None:
        super().__init__(conditions.setup())
        self._conditions, self._save = conditions, save
        self._arm, self._written_by = arm, written_by
        self._compaction: str | None = None

    def begin(self, healthy_calls: int = 0) -> None:
        """A new session with one good turn, long enough that there is something to compact."""
        self.create()
        steps = range(0, healthy_calls, _CALLS_PER_STEP)
        self.model.script(
            *(_calling(range(at, min(at + _CALLS_PER_STEP, healthy_calls))) for at in steps),
            Reply("All is well. " * 200, delta_chars=200),
        )
        self.turn(timeout_s=_TURN_TIMEOUT_S)

    def call_tools(self, calls: int) -> None:
        self.model.script(_calling(range(calls)))
        self.observe("tools")

    def compact_first(self) -> None:
        self._compaction = self.compact().outcome

    def load_and_observe(self, log: Path, phase: Phase = "loaded") -> bool:
        """Whether the log loaded."""
        try:
            self.resume(log)
        except LogRefused:
            self._save(self._observation(phase, "refused", log))
            return False
        self.observe(phase)
        return True

    def observe(self, phase: Phase) -> None:
        """Run one turn."""
        asked = len(self.model.requests)
        turn = self.turn(timeout_s=_TURN_TIMEOUT_S)
        requests = self.model.requests
        rejected_by = None
        if turn.error_code == "INVALID_REQUEST":
            rejected_by = (
                "endpoint" if any(r.pairing_fault for r in requests[asked:]) else "harness"
            )
        loaded = self.call("tools-copies") if self._conditions.tools_copies else {}
        details = {
            "error_code": turn.error_code,
            "scheduler_crash": SCHEDULER_SIGNATURE in (turn.error_message or ""),
            "protocol": requests[-1].protocol if requests else None,
            "rejected_by": rejected_by,
            "tools_copies": loaded.get("copies"),
            "shared_symbols": loaded.get("shared"),
            "compaction": self._compaction,
        }
        observation = self._observation(phase, turn.outcome, self.log_path())
        self._save(replace(observation, **details))

    def keep_log(self, folder: Path) -> Path:
        return Path(shutil.copy(self.log_path(), mkdtemp(dir=folder)))

    def _observation(self, phase: Phase, outcome: str, log: Path) -> PoisonTurn:
        diagnosis = Diagnosis(log)
        pairing = diagnosis.pairing
        return PoisonTurn(
            arm=self._arm,
            release=self._conditions.release,
            phase=phase,
            written_by=self._written_by,
            outcome=outcome,
            seq=diagnosis.reader.event_count,
            calls=pairing.calls,
            results=pairing.results,
            dangling=sum(len(step.calls) for step in pairing.poisoned),
            closing_withheld=self._conditions.withhold_closing,
        )


def _calling(numbers: range) -> Reply:
    calls = (ToolCall("read", json.dumps({"file_path": f"{number}.txt"})) for number in numbers)
    return Reply("Reading.", tool_calls=tuple(calls), delta_chars=200)

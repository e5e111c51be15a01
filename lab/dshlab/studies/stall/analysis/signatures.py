"""What a user can see that tells the slow plugins apart: restart, `/compact`, then a prompt."""

from dataclasses import dataclass

from dshlab.stats.length import Length
from dshlab.studies.stall.analysis.observed import Observed
from dshlab.studies.stall.records import CONTROL_OF, Cause, RemovedShare

_SLOW_FROM_SHARE = 0.5  # Of the cold wait.


@dataclass(frozen=True, slots=True)
class Signature:
    plugin: Cause
    seq: int
    cold: Length
    compact: Length  # Until a cold /compact starts.
    prompt: Length  # The turn after it.
    cpu_ms: float | None  # The harness's processor time in the cold turn.

    @property
    def slow_steps(self) -> tuple[bool, bool]:
        """Whether `/compact` is slow, and whether the prompt after it is."""
        least_ms = _SLOW_FROM_SHARE * self.cold.ms
        return self.compact.ms > least_ms, self.prompt.ms > least_ms


def find_signatures(observed: Observed) -> list[Signature]:
    tests = {each.name: each.test for each in observed.design.hypotheses}
    found = []
    for plugin in CONTROL_OF:
        test = tests.get(f"compact-same-process/{plugin}")
        if not isinstance(test, RemovedShare):
            continue
        cold = observed.typical(test.kept)
        compact = observed.typical(test.removed, "compact")
        prompt = observed.typical(test.removed, "after-compact")
        if cold and compact and prompt:
            seq = observed.arms[test.kept].size.seq
            cpu_ms = observed.typical_part_ms(test.kept, "cpu_ms")
            found.append(Signature(plugin, seq, cold, compact, prompt, cpu_ms))
    return found


def tells_apart(signatures: list[Signature]) -> bool:
    return 1 < len(signatures) == len({each.slow_steps for each in signatures})

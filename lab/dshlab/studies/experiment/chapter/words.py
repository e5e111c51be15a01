"""What the chapter calls things."""

from dshlab.recorder.trace import FAILURE_WORDS
from dshlab.studies.experiment.analysis.effects import Effect
from dshlab.studies.experiment.records import Measure
from dshlab.text import duration, mebibytes, rounded

NAME: dict[Measure, str] = {
    "boot_ms": "start-up",
    "open_ms": "session opening",
    "cold_ms": "cold turn",
    "warm_ms": "warm turn",
    "peak_mib": "peak memory",
}
OUTCOME: dict[str, str] = {
    "timeout": "it timed out",
    "crashed": "the harness crashed in a turn",
} | FAILURE_WORDS


def amount(value: float, measure: Measure, digits: int = 2) -> str:
    text = (duration if measure.endswith("_ms") else mebibytes)(rounded(abs(value), digits))
    return "-" * (value < 0) + text


def change(effect: Effect) -> str | None:
    if (estimate := effect.estimate) is None:
        return None
    size = "+" * (estimate.value >= 0) + amount(estimate.value, effect.measure, estimate.digits)
    return f"{effect.bound} {size}" if effect.bound else size


def spread(effect: Effect) -> str | None:
    if (estimate := effect.estimate) is None:
        return None
    low, high = (amount(x, effect.measure, estimate.digits) for x in (estimate.low, estimate.high))
    return f"{estimate.spread}: {low} to {high}"

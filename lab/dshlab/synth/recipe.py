"""What to generate. The same recipe always gives the same events."""

import math
from numbers import Real
from typing import Literal, Self, get_args

import msgspec

from dshlab.log.errors import LabError

Fault = Literal["stalled-turn", "open-turn", "dangling-call", "torn-tail"]
FAULTS: tuple[Fault, ...] = get_args(Fault)
WRITTEN_FORMATS = (0, 3, 4)
MIN_SEQ, MAX_SEQ = 30, 20_000_000
MAX_RESULT_TOKENS = 1_000_000
ID_PREFIX = "synthetic-"
_SHORT_REPLY_DELTAS = 20


class Recipe(msgspec.Struct, frozen=True, omit_defaults=True):
    """A knob left at None follows the field logs."""

    seq: int
    format: int = 0
    seed: int = 0
    surface_nodes: int | None = None  # At the end of the log.
    tool_calls: int | None = None  # In each step but the last of a turn.
    restarts: int | None = None
    compactions: int | None = None
    step_deltas: int | None = None  # Streamed deltas in an average reply.
    warm_prestep_ms: float = 39
    cold_prestep_ms: float = 297
    cold_us_per_seq: float = 0  # Added to each cold preStep, to plant a slope.
    fault: Fault | None = None
    result_tokens: int | None = None  # The text of every tool result, to within a word.
    forks: int = 0  # The first so many restarts are forks, so all before the last is inherited.

    @classmethod
    def uniform(
        cls,
        seq: int,
        surface_nodes: int,
        *,
        format: int = 4,
        result_tokens: int = 100,
        seed: int = 0,
    ) -> Self:
        """For varying seq and surface apart: a node is of about the same size whatever both are.

        It needs `seq` of at least four times `surface_nodes`.
        """
        return cls(
            seq,
            format,
            seed,
            surface_nodes=surface_nodes,
            tool_calls=1,
            restarts=0,
            step_deltas=_SHORT_REPLY_DELTAS,
            result_tokens=result_tokens,
        )

    def __post_init__(self) -> None:
        for field in msgspec.structs.fields(self):
            value = getattr(self, field.name)
            if field.type in (int, int | None) and value is not None:
                if not isinstance(value, Real) or value % 1:
                    raise LabError(f"{field.name} must be a whole number, not {value!r}.")
                # Sizes often come from NumPy, or are written as 1e5.
                msgspec.structs.force_setattr(self, field.name, math.floor(value))
        if not MIN_SEQ <= self.seq <= MAX_SEQ:
            raise LabError(f"seq must be from {MIN_SEQ} to {MAX_SEQ:,}, not {self.seq:,}.")
        if self.format not in WRITTEN_FORMATS:
            raise LabError(f"The generator writes formats v0, v3 and v4, not v{self.format}.")
        if self.fault is not None and self.fault not in FAULTS:
            raise LabError(f"There is no fault {self.fault!r}. Choose from {', '.join(FAULTS)}.")
        for name, value in msgspec.structs.asdict(self).items():
            least = 1 if name == "step_deltas" else 0
            if isinstance(value, int | float) and not least <= value < math.inf:
                raise LabError(f"{name} must be a number from {least} up, not {value}.")
        if (self.result_tokens or 0) > MAX_RESULT_TOKENS:
            raise LabError(f"result_tokens can be at most {MAX_RESULT_TOKENS:,}.")
        if self.restarts is not None and self.forks > self.restarts:
            raise LabError("A fork is one of the restarts, so forks cannot exceed restarts.")

    @property
    def session_id(self) -> str:
        fork = f"-fork{self.forks}" if self.forks else ""
        return f"{ID_PREFIX}v{self.format}-{self.seq}-{self.seed}{fork}"

    @property
    def parent(self) -> Self | None:
        """What a fork was copied from. If `restarts` is set, they share every inherited event."""
        return msgspec.structs.replace(self, forks=self.forks - 1) if self.forks else None

"""Records of a calibration: the turns of a history, or the runs of a measured sweep."""

from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from dshlab.log.errors import LabError
from dshlab.log.turns import Turn
from dshlab.recorder.trace import ProcessTrace, Wait
from dshlab.records.store import RecordFile, Records
from dshlab.stats.length import Length
from dshlab.studies.calibration.migration import from_format_1
from dshlab.text import shell_word

Level = Literal["warn", "danger"]
Phase = Literal[
    "present",  # The session as it is.
    "planned",  # The session grown to the size that the threshold must hold for.
    "ladder",  # The smallest prefix.
    "search",  # Other prefixes.
    "confirm",  # Fresh runs at the prefix to be emitted.
    "after",  # The smallest context that compaction can leave.
    "context",  # Larger contexts at the planned size.
    "proof",  # With the rows to be emitted.
    "control",  # The same growth without them.
    "refused",  # The smallest prefix with the instruments, while its requests are refused.
    "network",  # The same while they get no answer.
]
_UNCOMPACTED_PHASES = ("present", "planned", "ladder", "search", "confirm")
NETWORK_PHASES = ("refused", "network")
HistorySource = Literal["from your logs", "from field logs", "published by others", "simulated"]

HISTORY_STUDY = "calibration-history"
# Stages of a sweep. A note that begins with one says why it stopped.
THRESHOLD_SEARCH = "The search for a threshold"
TINY_TEST = "The test of a tiny session"
NETWORK_TEST = "The test of the network"
NOT_EARLIER = "no rows made DSH compact earlier with the same limit for its summary"
OWN_SESSIONS = "your sessions"
OWN_SESSION = "this session"  # The subject of any sweep but a worked example.


class Budgets(msgspec.Struct, frozen=True):
    """The promise to keep: this quantile of cold waits stays under each budget."""

    warn_ms: float = 5_000
    danger_ms: float = 20_000
    quantile: float = 0.9

    def __post_init__(self) -> None:
        if not 0 < self.warn_ms <= self.danger_ms < float("inf"):
            raise LabError(
                f"The warn budget ({self.warn_ms:g} ms) must be positive and no more than the "
                f"danger budget ({self.danger_ms:g} ms). Set --warn-ms and --danger-ms together."
            )
        if not 0.5 <= self.quantile < 1:
            raise LabError(
                f"The quantile ({self.quantile:g}) must be at least 0.5 and below 1: "
                "0.9 keeps nine cold turns in ten within budget."
            )

    def of(self, level: Level) -> float:
        return self.warn_ms if level == "warn" else self.danger_ms


DEFAULT_BUDGETS = Budgets()
DEFAULT_GROWTH = 2.0
DEFAULT_TIME_LIMIT_S = 280.0


class TimedStep(msgspec.Struct, frozen=True, array_like=True):
    """A step whose first token was timed, and whose tokens the model counted."""

    session_id: str
    turn: int
    model: str
    cached_tokens: int
    uncached_tokens: int
    first_token_ms: float
    streaming_ms: float
    compaction_ms: float | None = None  # Of one that succeeded before the next step.


class RowsTrial(msgspec.Struct, frozen=True):
    """Whether a copy compacted at the threshold that a history advises for this model."""

    model: str
    asked_tokens: int
    outcome: str  # A sentence.
    patch: str | None = None  # Only if it did.
    threshold_tokens: int | None = None
    context_window: int | None = None
    instruction: str = ""
    patch_file: str | None = None  # This and `paste` are as in a `Proposal`.
    paste: str | None = None


class HistorySettings(msgspec.Struct, frozen=True):
    budgets: Budgets
    subject: str  # What the turns are, as a report's title would say it.
    source: HistorySource
    format: int | None = None  # By default the newest format that has a cold turn.
    trial: RowsTrial | None = None
    profile: str | None = None  # The name of the one that wrote the logs, if that is clear.

    @property
    def options(self) -> list[str]:
        """With no name, `--profile` takes the user's only one, or lists them."""
        return setup_options(self.profile, ()) or ["--profile"]


class SessionTurns(msgspec.Struct, frozen=True):
    turns: list[Turn]
    steps: list[TimedStep] = []


class Shape(msgspec.Struct, frozen=True):
    """The size of a session, in each of the ways that a wait may follow."""

    seq: int
    nodes: int
    surface_tokens: int
    context_tokens: int  # The meter's total, which compaction compares with its threshold.

    def covers(self, other: "Shape") -> bool:
        return (
            self.seq >= other.seq
            and self.nodes >= other.nodes
            and self.surface_tokens >= other.surface_tokens
        )


class Pace(msgspec.Struct, frozen=True):
    """How the session is used, as its log shows."""

    seq_a_turn: float
    surface_tokens_a_turn: float
    steps_a_turn: float
    cold_share: float  # Of its turns.
    compaction_ms: float | None  # The mean of the user's own, if there are any.


class ContextLine(msgspec.Struct, frozen=True):
    """The meter's total as a line in the surface's estimate, which the model's count runs above."""

    fixed_tokens: int  # Tools and the like.
    tokens_a_surface_token: float

    def context_of(self, surface_tokens: float) -> int:
        return round(self.fixed_tokens + self.tokens_a_surface_token * surface_tokens)

    def surface_of(self, context_tokens: float) -> int:
        return int((context_tokens - self.fixed_tokens) / self.tokens_a_surface_token)


class Outlook(msgspec.Struct, frozen=True):
    """What a threshold in tokens is chosen for."""

    present: Shape
    planned: Shape  # Without a lower threshold.
    context_window: int
    window_is_recorded: bool
    stock_limit_tokens: int  # Where the harness compacts now, or the window if it never does.
    line: ContextLine
    pace: Pace


class SweepSettings(msgspec.Struct, frozen=True):
    budgets: Budgets
    subject: str
    session_id: str
    format: int
    session_seq: int  # Larger sessions are made by repeating its own steps.
    release: str
    plugins: list[str]  # File names only.
    profile: str | None
    time_limit_s: float
    outlook: Outlook
    first_compaction_seq: int | None = None
    adaptations: tuple[str, ...] = ()  # How the copy differs from the log.
    web: bool = False
    turn_lengths_seq: tuple[int, ...] = ()  # Of the session, where they were recorded.


class SweepRun(msgspec.Struct, frozen=True, tag="run", tag_field="kind"):
    """The first turn of a fresh process."""

    level: Level
    phase: Phase
    shape: Shape
    trace: ProcessTrace
    extended: bool = False
    compactions: int = 0  # Automatic ones that succeeded inside the wait.

    @property
    def seq(self) -> int:
        return self.shape.seq

    @property
    def cold(self) -> Wait:
        return next(wait for wait in self.trace.waits if wait.kind == "cold")

    @property
    def returned(self) -> bool:
        return self.cold.returned

    @property
    def net_ms(self) -> float:
        """The cold wait less any compaction inside it, whose time here is the mock model's."""
        return self.cold.ms - self.cold.compaction_ms

    @property
    def length(self) -> Length:
        return Length(self.net_ms, censored=not self.returned)

    @property
    def is_prefix(self) -> bool:
        """Whether it ran the session as it grows when nobody lowers the threshold."""
        return self.phase in _UNCOMPACTED_PHASES

    def is_within(self, budget_ms: float) -> bool:
        return self.returned and self.net_ms <= budget_ms


class Proposal(msgspec.Struct, frozen=True, tag="proposal", tag_field="kind"):
    """Rows to be tried. The runs of their proof follow in the records."""

    threshold_tokens: int
    shape: Shape  # The largest session that they allow.
    kept_tokens: int  # On the surface after a compaction, with the summary.
    patch: str
    patch_file: str | None  # From the DSH home.
    instruction: str
    paste: str  # What `instruction` introduces: the patch, in the style of the user's file.


class SweepNote(msgspec.Struct, frozen=True, tag="note", tag_field="kind"):
    """A run that gave no observation, or why a part of the sweep was cut short."""

    text: str


SweepRow = SweepRun | Proposal | SweepNote
SWEEP: RecordFile[SweepSettings, SweepRow] = RecordFile(
    "calibration-sweep", SweepSettings, SweepRow, from_format_1
)


def compared(records: Records[SweepSettings, SweepRow]) -> Iterator[tuple[str, ProcessTrace]]:
    """Only the sizes that the search did not choose, since it chooses others each time."""
    for run in records.of(SweepRun):
        if run.phase in ("present", "planned", "ladder"):
            is_prestep = run.cold.ms == run.cold.prestep_ms  # Not to be set against a whole wait.
            yield f"{run.seq:,} seq" + ", preSteps only" * is_prestep, run.trace


def file_in_home(patch_file: str) -> str:
    """How an instruction names a file. Records do not say where the home is."""
    return f"`{patch_file}` of your DSH home"


def setup_options(profile: str | None, plugins: Iterable[str]) -> list[str]:
    """With which a command loads them, as far as records know them."""
    options = [f"--profile {shell_word(profile)}"] if profile else []
    return options + [f"--plugin {shell_word(plugin)}" for plugin in plugins]


def history_file(study: str = HISTORY_STUDY) -> RecordFile[HistorySettings, SessionTurns]:
    return RecordFile(study, HistorySettings, SessionTurns)

"""Steps and tool calls, and the phases into which they split a turn."""

from typing import Literal, get_args

import msgspec

Phase = Literal[
    "prestep",
    "first_token",
    "streaming",
    "tools",
    "between_steps",
    "approval",  # Any wait for the user: for leave to run a tool, or for an answer.
    "retry",
    "compaction",
]
PHASES: tuple[Phase, ...] = get_args(Phase)


class Step(msgspec.Struct, gc=False):
    """One request to the model, with its retries and tools. None is unknown or never reached."""

    session_id: str
    turn: int
    step: int
    seq: int
    start_time_ms: float
    provider: str | None = None
    model: str | None = None
    first_token_ms: float | None = None  # This and the next are sums over all attempts.
    streaming_ms: float | None = None
    tools_ms: float | None = None
    between_ms: float | None = None  # Until the next step or the turn's end.
    approval_ms: float = 0
    retry_ms: float = 0
    input_tokens: int | None = None  # Those that were not read from the cache.
    cache_read_tokens: int | None = None
    output_tokens: int | None = None
    streamed_events: int | None = None
    tool_calls: int = 0
    after_compaction: bool = False  # A summary was made since the model last replied.
    is_cut: bool = False  # Killed or still open, so its last phase is a lower bound or None.
    compaction_ms: float = 0


class ToolRun(msgspec.Struct, gc=False):
    """From `tool/call` to its result. Calls that run side by side overlap."""

    session_id: str
    turn: int
    step: int
    name: str
    start_time_ms: float
    ms: float | None = None  # Less waits for the user. If it never ended, a lower bound or None.
    ended: bool = False

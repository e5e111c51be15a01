"""Whose fault the error that ended a wait is, going by its words."""

import re
from pathlib import Path

from msgspec.structs import replace as amend

from dshlab.harness import Harness
from dshlab.harness.own_names import IN_THE_COPY, without_own_names
from dshlab.recorder.trace import MISMATCH, WALL_ERRORS, WITHHELD, ProcessTrace

_KEY = re.compile(
    r"\b[A-Z\d_]+_(KEY|TOKEN)\b|(?i:api.?key|access.?token|credential|environment var)"
    r"|密钥|环境变量"
)
_LACKING = re.compile(r"missing|not (set|found|configured)|unset|required|\bno\b|invalid|未|缺")
_SERVER = re.compile(r"connect|econn|enotfound|fetch failed|unreachable|unavailable|server|连接")
_PROJECT = re.compile(r"not a git repository|enoent: [^']*'(?![/\\]|\w:)")
_INTERFACE = re.compile(
    r"does not provide an export named|\bctx\.\S+ is not a function|the module @deepseek-ai/"
    r"|is not defined by \"exports\""
)


def with_cause(trace: ProcessTrace, cause: str, dsh: Harness) -> ProcessTrace:
    """The trace, with a code on its failed waits if the error may be the copy's doing."""
    was_refused = any(refusal.target for refusal in dsh.refusals)
    code = lab_error_code(cause, dsh.home.parent, was_server_refused=was_refused)
    if dsh.boot_ms is None:
        code = code or mismatch_code(cause)
    waits = [
        amend(wait, error_code=code) if code and wait.outcome in ("error", "crashed") else wait
        for wait in trace.waits
    ]
    return amend(trace, waits=waits)


def mismatch_code(cause: str) -> str | None:
    """For a failed start: whether the plugin seems written for another version of DSH."""
    return MISMATCH if _INTERFACE.search(cause) else None


def lab_error_code(cause: str, private_folder: Path, *, was_server_refused: bool) -> str | None:
    """One of `WALL_ERRORS`, if the error speaks of something that only the copy lacks."""
    words = cause.lower()
    is_in_the_copy = IN_THE_COPY.search(without_own_names(cause, private_folder))
    is_private_file = is_in_the_copy and "node_modules" not in cause
    is_withheld = (
        (_KEY.search(cause) and _LACKING.search(words))
        or (was_server_refused and _SERVER.search(words))
        or (is_private_file and "ENOENT" in cause)
        or _PROJECT.search(words)
    )
    return next((code for code in WALL_ERRORS if code in cause), WITHHELD if is_withheld else None)

"""Why the harness left, read from its status and what it printed."""

import re

from dshlab.harness.errors import HarnessExited

_HEAP = re.compile(r"heap out of memory|Reached heap limit|Fatal \w+ (?:OOM|out of memory)")
_MISSING = re.compile(r"Cannot find (?:package|module) '([^']+)'")
_ERROR_LINE = re.compile(
    r"^(?:dsh: (?!warning|skipping)|\w*Error\b|FATAL ERROR).*(?:\n(?!\s+at ).*){0,8}", re.MULTILINE
)
_FAILED_ROW = re.compile(
    r"failed to \w+ loader entry (?!include\b)(\S+) \(|^  (\S+)(?: \(required\))?\n    Package: ",
    re.MULTILINE,
)
_FATAL = re.compile(
    r"^(?:Error: )?(?:dsh: (?:fatal|startup failed|plugin tree failed)|failed to \w+ loader entry)",
    re.MULTILINE,
)
_SIGKILL = -9


def has_given_up(output: str) -> bool:
    return _FATAL.search(output) is not None


def explain_exit(output: str, status: int | None) -> HarnessExited:
    rows = tuple(dict.fromkeys(old or new for old, new in _FAILED_ROW.findall(output)))
    if _HEAP.search(output):
        return HarnessExited("The harness ran out of JavaScript heap.", "out-of-memory")
    if status == _SIGKILL:
        advice = "The system does that when memory runs out."
        return HarnessExited(f"The harness was killed from outside. {advice}", "killed")
    fatal = _FATAL.search(output)  # What plugins printed before it is not the cause.
    error = _ERROR_LINE.search(output, fatal.start() if fatal else 0)
    if error is None:
        return HarnessExited(f"The harness exited with status {status} and gave no reason.")
    if missing := _MISSING.search(output, error.start(), error.end()):
        who = f"The plugin {', '.join(rows)}" if rows else "The harness"
        advice = "Install its dependencies" + (", or disable it." if rows else ".")
        message = f"{who} needs the module {missing[1]}, which is not installed. {advice}"
        return HarnessExited(message, "missing-module", rows)
    return HarnessExited(f"The harness exited: {' '.join(error[0].split())[:600]}", "error", rows)

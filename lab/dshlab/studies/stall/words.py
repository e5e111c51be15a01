"""What the study calls its arms and claims."""

from collections.abc import Iterable

from dshlab.studies.stall.records import Cause, Treatment
from dshlab.text import listed

LABEL: dict[Treatment, str] = {
    "stock": "stock harness",
    "stock-again": "stock harness again",
    "planted-delay": "planted delay",
    "low-compaction-threshold": "early compaction",
    "meter-bound": "meter without its proxy",
    "meter-bound-sham": "meter with its proxy",
    "read-event-habit": "log-copying plugin",
    "read-event-sham": "log-copying plugin's control",
    "quadratic-meter-habit": "meter-wrapping plugin",
    "quadratic-meter-sham": "meter-wrapping plugin's control",
    "remote-call-habit": "server-waiting plugin",
    "remote-call-silent": "server-waiting plugin with a silent server",
    "remote-call-sham": "server-waiting plugin's control",
}
WHAT_IT_DOES: dict[Cause, str] = {
    "read-event-habit": "copies the whole log for each message",
    "quadratic-meter-habit": "copies the event list for each event",
    "remote-call-habit": "waits for a server that does not answer",
}
_CLAIMS = {
    "bare-replay": "The token meter's replay itself is most of the stock harness's extra wait",
    "proxied-replay": "The proxy around that replay is most of the stock harness's extra wait",
    "log-loading": "Loading the log is most of the stock harness's extra wait",
    "compaction-in-window": "Compaction is most of the stock harness's extra wait",
    "cold-compact-tells-habits-apart": (
        "A cold `/compact` starts at once with the log-copying plugin, and late with the "
        "meter-wrapping plugin"
    ),
    "growth/stock": "The stock harness's wait grows with seq, and not with the surface",
    "growth/read-event-habit": "The log-copying plugin's wait grows as seq times surface",
    "growth/quadratic-meter-habit": "The meter-wrapping plugin's wait grows as seq squared",
    "growth/remote-call-habit": "The server-waiting plugin's wait does not depend on size",
}
_REMEDIES = {
    "compact-same-process": "`/compact`, then a prompt",
    "compact-then-restart": "`/compact`, then a restart",
    "compact-at-load": "Compacting when the session opens",
}


def claim_of(hypothesis: str) -> str:
    if hypothesis in _CLAIMS:
        return _CLAIMS[hypothesis]
    remedy, _, cause = hypothesis.rpartition("/")
    label = next(label for treatment, label in LABEL.items() if treatment == cause)
    if not remedy:
        return f"The {label} can cause a stall"
    return f"{remedy_name(remedy)}: the wait is gone with the {label}"


def remedy_name(remedy: str) -> str:
    return _REMEDIES.get(remedy) or remedy.replace("release-", "Upgrading to ")


def named(causes: Iterable[Cause], last: str = "and") -> str:
    return listed((f"the {LABEL[cause]}" for cause in causes), last)

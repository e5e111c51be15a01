"""Asking the real harness whether a mended log works."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from dshlab.harness import Harness, LogRefused, Setup
from dshlab.harness.copies import prepared_copy
from dshlab.harness.releases import choose_release
from dshlab.log.diagnosis.findings import Finding
from dshlab.log.text import LogText
from dshlab.repair.outcome import Verification


def verify_log(log: Path, left: Sequence[Finding], release: str | None) -> Verification:
    """Resume a copy and run one turn. `left` holds the findings that the log still has."""
    version = LogText(log).header.version
    chosen = choose_release(release, version)
    adaptations: list[str] = []
    with ExitStack() as stack, Harness(Setup(release=chosen.version)) as dsh:
        # The user's own harness has the plugin that wrote such events; a stock one has not.
        if chosen.log_format == version and any(found.code == "unknown-event" for found in left):
            adapted = stack.enter_context(prepared_copy(log, dsh.setup))
            log, adaptations = adapted.path, list(adapted.adaptations)
        try:
            dsh.resume(log)
        except LogRefused as refusal:
            return Verification(chosen.version, False, "refused", str(refusal), adaptations)
        turn = dsh.turn()
    passed = turn.outcome == "completed"
    return Verification(chosen.version, passed, turn.outcome, turn.error_code, adaptations)

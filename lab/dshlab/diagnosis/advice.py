"""The command to run next about a finding."""

from pathlib import Path

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import Finding
from dshlab.diagnosis.full_context import FullContext
from dshlab.diagnosis.rules import NEWEST_RELEASE, readers_of
from dshlab.log.known_types import may_be_newer_stock
from dshlab.text import shell_word

_REPAIRED = """
    bad-field bad-header bad-nesting bad-source bare-content byte-order-mark dangling-tool-call
    call-mismatch empty-call-id empty-row event-order header-frame lone-surrogate migration-refused
    missing-message-id no-final-newline reply-mismatch rewind-marker seq-break stale-reference
    torn-tail turn-order unknown-event wrong-encoding zero-tail missing-attachment rejected-message
    duplicate-call-id
"""
# What these should cite is a guess.
_PARTS_OF_A_COMPACTION = ("compaction/summary", "compaction/prune", "user/message")
_SUBCOMMANDS = {
    **dict.fromkeys(_REPAIRED.split(), "repair"),
    **dict.fromkeys(("stalled-turn", "slow-turn"), "blame"),
    **dict.fromkeys(("failing-compaction", "futile-compaction"), "calibrate"),
    **dict.fromkeys(("open-turn", "silent-model", "slow-tool"), "trace"),
}


def advise(diagnosis: Diagnosis, log: Path, context: FullContext) -> None:
    """Set each finding's `next_command`, unless no command of ours can help."""
    for found in diagnosis.findings:
        if (kept := context.turns_to_keep(found)) is not None:
            found.next_command = f"dshlab repair {shell_word(log)} --keep-turns {kept}"
        elif (subcommand := _SUBCOMMANDS.get(found.code)) and not _is_beyond_repair(
            found, diagnosis
        ):
            options = _options(found, diagnosis.reader.header.version)
            found.next_command = f"dshlab {subcommand} {shell_word(log)}{options}"


def _is_beyond_repair(found: Finding, diagnosis: Diagnosis) -> bool:
    if found.code == "bad-field":
        return not found.refused_by
    if found.code == "unknown-event":
        return may_be_newer_stock(found.event_type or "", diagnosis.reader.header.version)
    if found.code == "stale-reference":
        return found.event_type in _PARTS_OF_A_COMPACTION
    return found.code == "seq-break" and diagnosis.has_gap


def _options(found: Finding, version: int) -> str:
    """Without `--release`, a repair changes only what the log's own release needs."""
    own_release = next(iter(readers_of(version)))
    # A migration refuses a plugin's event even after the repair that its own release needs.
    is_for_upgrade = own_release not in found.refused_by or found.code == "unknown-event"
    is_for_upgrade = is_for_upgrade and own_release != NEWEST_RELEASE and not found.triage
    is_for_upgrade = is_for_upgrade and NEWEST_RELEASE in found.refused_by
    return f" --release {NEWEST_RELEASE}" if is_for_upgrade else ""

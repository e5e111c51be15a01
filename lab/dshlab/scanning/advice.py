"""The command to run next about a finding."""

from pathlib import Path

from dshlab.text import shell_word

_REPAIRED = (
    *("dangling-tool-call", "bare-content", "header-frame", "zero-tail", "torn-tail"),
    *("byte-order-mark", "empty-row", "no-final-newline"),
)
_COMMANDS = {
    **dict.fromkeys(_REPAIRED, "repair {}"),
    "unknown-event": "repair {} --mark-ignorable",
    "stalled-turn": "blame {}",
    "slow-turn": "blame {}",
    "open-turn": "trace {}",
}


def next_command(code: str, log: Path) -> str | None:
    """None where no command of ours can help."""
    command = _COMMANDS.get(code)
    return command and f"dshlab {command.format(shell_word(log))}"

"""Sentences that the terminal and the report share."""

from dshlab.stats.verdict import MIN_BLOCKS
from dshlab.text import count, duration, percent, rounded


def evidence(cold_turns: int, extra_ms: float | None, share: float | None, reason: str) -> str:
    turns = count(cold_turns, "cold turn")
    if cold_turns < MIN_BLOCKS:
        return f"{turns} could be compared with warm turns. At least {MIN_BLOCKS} are needed."
    if extra_ms is None or share is None:
        return f"{turns} were compared with warm turns, and {reason}."
    return (
        f"{turns} waited about {duration(rounded(extra_ms))} longer than warm turns. "
        f"The replay takes {percent(share)} of that time. {reason[:1].upper()}{reason[1:]}."
    )

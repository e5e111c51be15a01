"""A turn to play, shaped like a session's own."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from dshlab.engine.script import LongTurn
from dshlab.log.steps import Step

_LARGEST = LongTurn(steps=40, events_a_reply=400)  # More shows no new cost, and takes longer.


def long_turn_like(steps: Sequence[Step]) -> LongTurn:
    """Like the longest turn of these steps, but never smaller than the default."""
    turns = Counter(step.turn for step in steps)
    longest, length = next(iter(turns.most_common(1)), (None, 0))
    events = fmean([step.streamed_events or 0 for step in steps if step.turn == longest] or [0])
    limits = zip(LongTurn(), (length, round(events)), _LARGEST, strict=True)
    return LongTurn(*(min(max(least, own), most) for least, own, most in limits))

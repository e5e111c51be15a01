"""Filler text. Any stretch of it is a slice, already encoded, which makes generating fast."""

from bisect import bisect
from functools import cache
from itertools import accumulate
from random import Random

import msgspec

from dshlab.synth.shape import DELTA_CHARACTERS, DELTA_GAP_MS

POOL_DELTAS = 2**15
_VOCABULARY_SIZE = 1_500
_LETTERS = "eeeeettttaaaooiiinnnsssrrhhllddccuumfpgwybvk_./"
# Each is also valid inside the JSON string of a tool call's arguments.
_SPECIAL = (r"\n", r"\"", "\u2028")
_EMOJI = "\U0001f642"  # The rarest word: a tenth of the field logs' text is in strings with one.


class Prose:
    """A ring of deltas. Ranges are in deltas; they start within the pool and span at most one."""

    def __init__(self) -> None:
        rng = Random(0)
        words = [_word(rng) for _ in range(_VOCABULARY_SIZE)]
        words[20 : 20 + len(_SPECIAL)] = _SPECIAL
        words[-1] = _EMOJI
        encoded = [_escape(word) for word in words]
        units = [len(word.encode("utf-16-le")) // 2 for word in words]
        picks = _pick_words(rng)
        gaps_ms = [DELTA_GAP_MS.draw(rng) for _ in range(POOL_DELTAS)]
        self.text = _Strip([encoded[pick] for pick in picks], b"")
        self.pieces = _Strip([encoded[pick] for pick in picks], b'","')
        self.gaps = _Strip([b"%d" % gap for gap in gaps_ms], b",")
        self.elapsed_ms = list(accumulate(gaps_ms * 2, initial=0))
        self._units = list(accumulate([units[pick] for pick in picks] * 2, initial=0))

    def utf16_length(self, start: int, end: int) -> int:
        return self._units[end] - self._units[start]

    def end_after(self, start: int, utf16_length: int) -> int:
        """The end of the longest range from `start` that is no longer than that."""
        return (
            bisect(self._units, self._units[start] + utf16_length, hi=start + POOL_DELTAS + 1) - 1
        )


class _Strip:
    def __init__(self, items: list[bytes], separator: bytes) -> None:
        self._joined = separator.join(items * 2)
        self._gap = len(separator)
        self._offsets = list(accumulate([len(item) + self._gap for item in items] * 2, initial=0))

    def cut(self, start: int, end: int) -> bytes:
        if start == end:
            return b""
        return self._joined[self._offsets[start] : self._offsets[end] - self._gap]


def _pick_words(rng: Random) -> list[int]:
    """A few words are common and recent phrases recur, so the text compresses like real text."""
    picks: list[int] = []
    while len(picks) < POOL_DELTAS:
        draw = rng.random()
        if len(picks) > 150 and rng.random() < 0.2:
            start = len(picks) - 8 - int(draw * draw * 140)
            picks += picks[start : start + 6]
        else:
            picks.append(int(draw * draw * draw * _VOCABULARY_SIZE))
    return picks[:POOL_DELTAS]


def _word(rng: Random) -> str:
    length = DELTA_CHARACTERS.draw(rng)
    if length <= 3 and rng.random() < 0.15:
        return "".join(chr(0x4E00 + int(rng.random() * 2_000)) for _ in range(length))
    letters = "".join(_LETTERS[int(rng.random() * len(_LETTERS))] for _ in range(length))
    return " " + letters[1:] if length > 2 else letters


def _escape(word: str) -> bytes:
    return msgspec.json.encode(word)[1:-1]


@cache
def prose() -> Prose:
    return Prose()

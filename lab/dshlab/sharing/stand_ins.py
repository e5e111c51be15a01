"""What takes the place of private values. Each stand-in tells a size, and nothing else."""

import hashlib
import math
import re
import secrets
from collections import Counter
from functools import lru_cache
from itertools import accumulate, cycle, islice
from json.encoder import encode_basestring
from operator import itemgetter
from random import Random

_WIDE = "字"  # One UTF-16 unit and three UTF-8 bytes, as in Chinese text.
_LONE_SURROGATE = "\ud83d"
_SURROGATE = re.compile("[\ud800-\udfff]")
_HASH_BYTES = 8
_MAX_DIGITS = 15  # JavaScript holds no longer integer exactly.
_PIECE_WEIGHTS = [*map(Random(0).expovariate, [1] * 4093)]
_WEIGHT_SUMS = [*accumulate(_PIECE_WEIGHTS, initial=0)]
_SCALE_STEPS = 16


def filler(text: str) -> str:
    """As many UTF-16 units, which is what the meter counts, and about as many UTF-8 bytes.

    Wide letters come first, so that the shape of the words is lost. Blank text stays blank, as the
    harness drops it from an interrupted reply. Half a surrogate pair is damage, so one is kept.
    """
    if text.isspace():
        return " " * len(text)
    if text.isascii():
        return "x" * len(text)
    utf16 = text.encode("utf-16-le", "surrogatepass")
    units = len(utf16) // 2
    try:
        wide = (len(text.encode()) - units) // 2
    except UnicodeEncodeError:
        paired = utf16.decode("utf-16-le", "surrogatepass")  # Deltas may have split a pair.
        whole, halves = _SURROGATE.subn("", paired)
        return filler(whole) + _LONE_SURROGATE * halves
    return _WIDE * wide + "x" * (units - wide)


def json_filler(text: str) -> str:
    """For a string that the meter counts as part of its JSON, escapes included."""
    return filler(encode_basestring(text)[1:-1])


def arguments_filler(text: str) -> str:
    """Tool arguments are JSON inside a string. An object stays an object."""
    plain = filler(text)
    if not (text.startswith("{") and text.endswith("}")):
        return plain
    opening, closing = '{"x":"', '"}'
    room = len(plain) - len(opening) - len(closing)
    if room < 0:
        return "{" + " " * (len(plain) - 2) + "}"
    return opening + (plain[-room:] if plain.endswith(_LONE_SURROGATE) else plain)[:room] + closing


def cut_anew(text: str, count: int) -> list[str]:
    """Streamed pieces are the model's tokens, from whose lengths much of a text can be guessed.

    The new lengths are uneven, since the harness copies even pieces up to a quarter faster.
    """
    if count == 1:
        return [text]
    least = min(1, len(text) // count)
    rounds, rest = divmod(count, len(_PIECE_WEIGHTS))
    scale = (len(text) - least * count) / (rounds * _WEIGHT_SUMS[-1] + _WEIGHT_SUMS[rest])
    if rounds:
        places = _places(scale, least, count)
    else:  # Rounded, so that many texts are cut at the same places. The last piece has the rest.
        fraction, exponent = math.frexp(scale)
        scale = math.ldexp(int(fraction * _SCALE_STEPS) / _SCALE_STEPS, exponent)
        places = _usual_places(scale, least, 1 << count.bit_length())
    return [*itemgetter(*places[: count - 1], slice(places[count - 1].start, None))(text)]


def _places(scale: float, least: int, count: int) -> list[slice]:
    sums = accumulate(islice(cycle(_PIECE_WEIGHTS), count), initial=0)
    cuts = [round(total * scale) + least * number for number, total in enumerate(sums)]
    return [*map(slice, cuts, cuts[1:])]


_usual_places = lru_cache(maxsize=256)(_places)


def round_number(number: float) -> int:
    """1, 10, 100... with as many characters."""
    return int(10 ** (min(len(str(number)), _MAX_DIGITS) - 1))


class Aliases:
    """Equal names get one alias and different names different ones, of the same length.

    Short names are numbered in the order met. Long ones, of which a log has many, are hashed with
    a random key that is never stored. So nobody can test a guess against an alias.
    """

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._short = {"": ""}  # An empty id is damage, and stays.
        self._given: Counter[int] = Counter()
        self.of = lru_cache(maxsize=4096)(self._alias)

    def _alias(self, name: str) -> str:
        utf16 = name.encode("utf-16-le", "surrogatepass")
        length = len(utf16) // 2
        if length > 2 * _HASH_BYTES:
            digest = hashlib.blake2b(utf16, key=self._key, digest_size=_HASH_BYTES)
            return digest.hexdigest().rjust(length, "z")
        if name not in self._short:
            while self._given[length] >= 10 ** (length - 1):
                length += 1
            number = self._given[length]
            self._short[name] = f"z{number:0{length - 1}}"[:length]
            self._given[length] += 1
        return self._short[name]

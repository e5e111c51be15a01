"""What takes the place of private values. Each stand-in tells a size, and nothing else."""

import hashlib
import json
import math
import re
import secrets
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate, cycle, islice
from operator import itemgetter
from random import Random
from string import ascii_letters
from typing import Any

from dshlab.log.rewriter import NotJson

_WIDE = "字"  # One UTF-16 unit and three UTF-8 bytes, as in Chinese text.
_LONE_SURROGATE = "\ud83d"
_SURROGATE = re.compile("[\ud800-\udfff]")
_ASCII = re.compile("[ -~]")
_WIDE_STEPS = 10
_HASH_BYTES = 8
_UNITS_A_TOKEN = 4
_MAX_DIGITS = 15  # JavaScript holds no longer integer exactly.
_PIECE_WEIGHTS = [*map(Random(0).expovariate, [1] * 4093)]
_WEIGHT_SUMS = [*accumulate(_PIECE_WEIGHTS, initial=0)]
_SCALE_STEPS = 16


def filler(text: str) -> str:
    """As many UTF-16 units, which is what the meter counts, and about as many UTF-8 bytes.

    Wide letters come first, so that the shape of the words is lost, and their share is rounded, as
    their count can identify a text. Blank text stays blank, as the harness drops it from an
    interrupted reply. Half a surrogate pair is damage, so one is kept.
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
    return _mixed(units, wide / units)


def rough_filler(text: str) -> str:
    """For text that the meter does not count. Its length is rounded down to a power of two."""
    exact = filler(text)
    rough = 1 << len(exact).bit_length() >> 1
    if exact.isascii():
        return exact[:rough]
    if exact.endswith(_LONE_SURROGATE):
        return _LONE_SURROGATE.rjust(rough, "x")
    return _mixed(rough, exact.count(_WIDE) / len(exact))


def _mixed(units: int, wide_share: float) -> str:
    wide = max(1, units * round(_WIDE_STEPS * wide_share) // _WIDE_STEPS)
    return _WIDE * wide + "x" * (units - wide)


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


def json_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def flattened(value: Any, fill: Callable[[str], str] = filler) -> Any:
    """A value of the same JSON type and size, with one string in place of all that it holds.

    The lengths of its parts, such as the lines of a file, would identify it.
    """
    kind = type(value)
    if kind is str:
        return fill(json_text(value)[1:-1])
    if kind is bool:
        return False
    if kind in (int, float):  # 1, 10, 100... with as many characters.
        return 10 ** (min(len(str(value)), _MAX_DIGITS) - 1)
    if not value or kind is NotJson:
        return value
    text = json_text(value)
    if ("NaN" in text or "Infinity" in text) and _holds_not_json(value):
        return {"x": NotJson("nan")}
    if kind is list:
        return [fill(_ASCII.sub("", text, len('[""]')))]
    return {"x": fill(_ASCII.sub("", text, len('{"x":""}')))}


def _holds_not_json(value: Any) -> bool:
    members = value.values() if type(value) is dict else value if type(value) is list else ()
    return type(value) is NotJson or any(map(_holds_not_json, members))


class Aliases:
    """Equal names get one alias and different names different ones.

    Nobody can test a guess against one: it is random, or a hash with a key that is never stored.
    """

    def __init__(self) -> None:
        self._key = secrets.token_bytes(32)
        self._tools = {"": ""}
        self._taken: set[str] = set()

    def of(self, name: str) -> str:
        """All are of one length. An empty id is damage, and stays."""
        utf16 = name.encode("utf-16-le", "surrogatepass")
        return name and hashlib.blake2b(utf16, key=self._key, digest_size=_HASH_BYTES).hexdigest()

    def of_tool(self, name: str) -> str:
        """The meter counts a tool's name, so its alias has as many tokens."""
        if name not in self._tools:
            length = math.ceil(len(filler(name)) / _UNITS_A_TOKEN) * _UNITS_A_TOKEN
            alias = "".join(secrets.choice(ascii_letters) for _ in range(length))
            while alias in self._taken:  # One chance in millions for each pair of tools.
                alias += secrets.choice(ascii_letters)
            self._tools[name] = alias
            self._taken.add(alias)
        return self._tools[name]

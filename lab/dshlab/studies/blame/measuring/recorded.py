"""What the user's own log says: how long they waited, and which words must not be shown."""

import re
from collections.abc import Iterator
from pathlib import Path

from dshlab.log.reader import LogReader
from dshlab.log.text import LogText
from dshlab.log.turns import Turn, TurnTracer
from dshlab.studies.blame.records import Recorded

_MAX_CAUSE_BYTES = 400
_QUOTE_BYTES = 16  # Shorter stretches are common to any two texts.
_SHORTEST_TEXT_BYTES = 4
_PRIVATE_STRING = re.compile(rb'"(?:text|arguments|content|title|cwd)":"((?:[^"\\]++|\\.)*+)"')
_DATA = re.compile(r'[\[{]+\\?".*')


def recorded_waits(log: Path) -> Iterator[Recorded]:
    reader = LogReader(log)
    tracer = TurnTracer(reader.header)
    reader.fold(tracer.feed)
    turns = tracer.turns()
    for state in ("cold", "warm"):
        waits = [_wait(turn) for turn in turns if (turn.state == "warm") == (state == "warm")]
        known = [wait for wait in waits if wait]
        # A stall of unknown length outranks any wait that was short.
        if known:
            yield max(known, key=lambda wait: wait.ms or (0 if wait.finished else 10_000))


def _wait(turn: Turn) -> Recorded | None:
    if turn.outcome not in ("stepped", "stalled") or (turn.compacting and turn.prestep_ms is None):
        return None
    ms = turn.lower_bound_ms if turn.prestep_ms is None else turn.prestep_ms
    return Recorded(
        state="warm" if turn.state == "warm" else "cold",
        ms=ms and ms - turn.compaction_ms,
        finished=turn.outcome == "stepped",
        turn=turn.turn,
    )


def without_quotations(message: str, log: Path) -> str:
    """An error's words, with whatever they quote from the conversation left out."""
    words = _DATA.sub("\0", " ".join(message.split())).encode("utf-8", "replace")[:_MAX_CAUSE_BYTES]
    starts = range(len(words) - _QUOTE_BYTES + 1)
    stretches = {words[start : start + _QUOTE_BYTES] for start in starts}
    quoted: set[bytes] = set()
    for block in LogText(log).blocks():
        escaped = _PRIVATE_STRING.findall(block)
        texts = {
            b" ".join(re.sub(rb"\\[nrt]", b" ", t).replace(b"\\", b"").split()) for t in escaped
        }
        joined = b"\n".join(texts)
        quoted |= {text for text in texts if len(text) >= _SHORTEST_TEXT_BYTES and text in words}
        quoted |= {stretch for stretch in stretches - quoted if stretch in joined}
    shown = bytearray(words)
    for quotation in quoted:
        for found in re.finditer(b"(?=%s)" % re.escape(quotation), words):
            shown[found.start() : found.start() + len(quotation)] = bytes(len(quotation))
    return re.sub("\0+", "[left out]", shown.decode("utf-8", "ignore"))

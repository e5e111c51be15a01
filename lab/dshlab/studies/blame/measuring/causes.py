"""The words of the error that ended a wait: what of them may be shown, and whose fault it is."""

import re
from pathlib import Path

from dshlab.log.text import LogText
from dshlab.studies.blame.records import MISMATCH, WALL_ERRORS, WITHHELD

_MAX_CAUSE_BYTES = 400
_QUOTE_BYTES = 16  # Shorter stretches are common to any two texts.
_SHORTEST_TEXT_BYTES = 4
_PRIVATE_STRING = re.compile(rb'"(?:text|arguments|content|title|cwd)":"((?:[^"\\]++|\\.)*+)"')
# JSON, and the few characters that `JSON.parse` quotes.
_DATA = re.compile(r'[\[{]+\\?".*|\.*".*"\.*(?= is not valid JSON)')

_KEY = re.compile(r"api.?key|_(key|token)\b|access.?token|credential|environment var|密钥|环境变量")
_LACKING = re.compile(r"missing|not (set|found|configured)|unset|required|\bno\b|invalid|未|缺")
_SERVER = re.compile(r"connect|econn|enotfound|fetch failed|unreachable|unavailable|server|连接")
_PROJECT = re.compile(r"not a git repository|enoent: [^']*'(?![/\\]|\w:)")
_INTERFACE = re.compile(
    r"does not provide an export named|\bctx\.\S+ is not a function|the module @deepseek-ai/"
    r"|is not defined by \"exports\""
)


def mismatch_code(cause: str) -> str | None:
    """For a failed start: whether the plugin seems written for another version of DSH."""
    return MISMATCH if _INTERFACE.search(cause) else None


def lab_error_code(cause: str, private_folder: Path, *, was_server_refused: bool) -> str | None:
    """One of `WALL_ERRORS`, if the error speaks of something that only the copy lacks."""
    words = cause.lower()
    is_private_file = private_folder.name in cause and "node_modules" not in cause
    is_withheld = (
        (_KEY.search(words) and _LACKING.search(words))
        or (was_server_refused and _SERVER.search(words))
        or (is_private_file and "ENOENT" in cause)
        or _PROJECT.search(words)
    )
    return next((code for code in WALL_ERRORS if code in cause), WITHHELD if is_withheld else None)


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

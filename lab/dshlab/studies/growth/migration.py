"""Format 1 had the parts of each wait, but no trace. A wait's length is rebuilt as their sum."""

import re

from dshlab.recorder.trace import FAILURE_WORDS, TURNS, WITHHELD
from dshlab.records.store import Stored

_FAILURES = {words: kind for kind, words in FAILURE_WORDS.items()}
_TIME_RAN_OUT = "the time ran out"
_ERROR_CODES = {
    "something else killed the harness": "killed",
    "the plugin needs what the lab refuses it": WITHHELD,
}


def from_format_1(settings: Stored, rows: list[Stored]) -> tuple[Stored, list[Stored]]:
    return settings, [
        row | {"trace": _trace(row), "is_hurried": row.get("reason") == _TIME_RAN_OUT}
        for row in rows
    ]


def _trace(row: Stored) -> Stored:
    name, reason = row.get("plugin_name", ""), row.get("reason", "")
    waits = {kind: _wait(kind, charge, name) for kind, charge in row.get("charges", {}).items()}
    if not waits:
        return {"failure": _FAILURES.get(reason, "failed")}
    if row.get("was_refused"):
        waits["boot"]["reaches"] = [{"plugin": name, "what": "denied"}]
    if stopped := waits.get(row.get("stopped_in")):
        if row["outcome"] == "hangs" or reason == _TIME_RAN_OUT:
            limit_s = re.search(r"\d+", reason)
            stopped |= {"outcome": "timeout", "ms": int(limit_s[0]) * 1000 if limit_s else 0}
        else:
            stopped |= {"outcome": "error", "error_code": _ERROR_CODES.get(reason, reason or None)}
    plugin = {"key": name, "name": name, "row": "", "origin": "file", "module": name}
    is_left_out = row["outcome"] == "did-not-load" and not stopped
    return {
        "waits": list(waits.values()),
        "plugins": [plugin] if name else [],
        "plugins_left_out": [name] if is_left_out else [],
    }


def _wait(kind: str, charge: Stored, name: str) -> Stored:
    slowdown, quiet_ms = charge.get("slowdown", 1), charge.get("stock_quiet_ms", {})
    stock_ms = {part: ms * slowdown for part, ms in quiet_ms.items()}
    after_ms, own_ms = stock_ms.pop("after the request", 0), charge.get("own_ms", 0)
    shares = [
        {"plugin": part, "key": part, "stock": True, "charged_ms": ms, "quiet_ms": quiet_ms[part]}
        for part, ms in stock_ms.items()
        if part != "not attributed"
    ]
    if name:
        call = charge.get("call", ""), charge.get("call_count", 0), charge.get("calls_ms", 0)
        own = {
            "plugin": name,
            "key": name,
            "stock": False,
            "charged_ms": own_ms,
            "quiet_ms": charge.get("own_quiet_ms", 0),
            "cpu_ms": charge.get("own_cpu_ms", 0),
            "where": charge.get("where"),
            "calls": [dict(zip(("call", "count", "ms"), call, strict=True))],
        }
        shares.insert(0, own)
    ms = own_ms + sum(stock_ms.values())
    busy_ms = ms - own_ms + charge.get("own_cpu_ms", 0)
    wait = {"kind": kind, "ms": ms, "busy_ms": busy_ms, "slowdown": slowdown, "shares": shares}
    return wait | {"prestep_ms": ms, "total_ms": ms + after_ms} if kind in TURNS else wait

"""Hits, misses and false alarms of `dshlab scan`, on logs whose truth is known by construction.

Each case is an ending written onto a generated log of every format. With FIELD_LOGS, the same
endings go onto copies of real logs too, and those are also scanned as they are, taken for healthy.

    python benchmarks/detector_accuracy.py [FIELD_LOGS] [--seeds N] [--json]

A run with FIELD_LOGS rewrites the table in docs/scan.md.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

import dshlab
from dshlab.cli.output import print_json, print_table, say
from dshlab.log.rewriter import FrameWriter, encode_row
from dshlab.log.text import LogText
from dshlab.synth.recipe import WRITTEN_FORMATS
from manual import put_table

DETECTED = {"stall": "stalled-turn", "poison": "dangling-tool-call"}
HOUR_MS = 3_600_000


class Ending:
    """Events to follow the last finished turn of a log."""

    def __init__(self, last: dict[str, Any], rng: Random) -> None:
        self.rows = [last]
        self.rng = rng
        self.step = {"turn": last["data"]["turn"] + 1, "step": 1}
        self.reload().add("turn/start", {"turn": self.step["turn"]})

    def add(self, event_type: str, data: object, after_ms: float = 0, **envelope: str) -> "Ending":
        place = {"seq": self.rows[-1]["seq"] + 1, "time": self.rows[-1]["time"] + round(after_ms)}
        self.rows.append({"type": event_type, **place, "data": data, **envelope})
        return self

    def reload(self, after_ms: float = HOUR_MS) -> "Ending":
        return self.add("session/end-seed", {}, after_ms)

    def end(self, kind: str, after_ms: float = 0) -> "Ending":
        return self.add("turn/end", {"turn": self.step["turn"], "reason": {"kind": kind}}, after_ms)

    def compact(self, duration_ms: float) -> "Ending":
        return self.add("compaction/start", {}).add("compaction/end", {}, duration_ms)

    def call(self) -> "Ending":
        block = {"type": "tool-call", "id": "planted", "name": "bash", "arguments": "{}"}
        self.add("step/start", self.step, 300)
        reply = {**self.step, "message": {"content": [block]}}
        self.add("assistant/message", reply, surfaceOp="append")
        return self.add("tool/call", {**self.step, "callId": "planted"})

    def answer(self, after_ms: float = 0) -> "Ending":
        message = {"content": [], "source": {"kind": "tool", "callId": "planted"}}
        return self.add(
            "tool/result", {**self.step, "message": message}, after_ms, surfaceOp="append"
        )

    def close(self, kind: str) -> "Ending":
        return self.add("step/end", self.step).end(kind)

    def long_wait_ms(self) -> float:
        return self.rng.uniform(22_000, 47_000)  # The span in which the stall's reporter gave up.


class Case(NamedTuple):
    name: str
    truth: str | None
    write: Callable[[Ending], object]


CASES = (
    Case("stalled, killed, closed on resume", "stall", lambda e: e.end("interrupted").reload()),
    Case("stalled, killed, no closer", "stall", lambda e: e.reload()),
    Case("stalled, cancelled", "stall", lambda e: e.end("aborted", e.long_wait_ms())),
    Case("stalled, killed, never resumed", "stall", lambda e: None),
    Case("cancelled at once", None, lambda e: e.end("aborted", e.rng.uniform(50, 3_000))),
    Case("killed at once, no stall", None, lambda e: e.end("interrupted").reload(2_000)),
    Case("long compaction", None, lambda e: e.compact(31_000).call().answer().close("completed")),
    Case("slow tool", None, lambda e: e.call().answer(HOUR_MS).close("completed")),
    Case("killed in a call", None, lambda e: e.call()),
    Case(
        "killed in a call, healed", None, lambda e: e.call().answer().close("interrupted").reload()
    ),
    Case("crash in a call", "poison", lambda e: e.call().close("error")),
    Case("result lost, turn completed", "poison", lambda e: e.call().close("completed")),
    Case("result appended by hand", "poison", lambda e: e.call().close("error").answer()),
)


def planted(log: Path, scratch: Path, rng: Random) -> Iterator[tuple[Case, Path]]:
    text = LogText(log)
    rows = list(text.objects())
    ends = [at for at, row in enumerate(rows) if row["type"] == "turn/end"]
    if not ends or rows[ends[-1]]["seq"] + 1 < text.header.seed_length:
        return
    with (scratch / "planted").open("wb") as file:
        writer = FrameWriter(file)
        writer.write(text.header_line)
        writer.write(b"".join(map(encode_row, rows[: ends[-1] + 1])))
        history_bytes = file.tell()
        for case in CASES:
            case.write(ending := Ending(rows[ends[-1]], rng))
            file.truncate(file.seek(history_bytes))
            writer.write(b"".join(map(encode_row, ending.rows[1:])))
            file.flush()
            yield case, scratch / "planted"


def grade(log: Path, truth: str | None) -> Iterator[str]:
    [session] = dshlab.scan(log).sessions
    yield "logs"
    for fault, code in DETECTED.items():
        if fault == truth:
            yield "hits" if session.has(code) else "misses"
        elif session.has(code):
            yield "false_alarms"


def measure_accuracy(field_logs: Path | None, seeds: int) -> list[dict[str, Any]]:
    tallies: dict[tuple[str, str, str | None], Counter[str]] = {}
    rng = Random(0)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        recipes = [dshlab.Recipe(3_000, v, seed) for v in WRITTEN_FORMATS for seed in range(seeds)]
        histories = {
            "generated": [dshlab.generate(r, scratch / r.session_id).path for r in recipes],
            "field": dshlab.find_logs(field_logs) if field_logs else [],
        }
        for source, logs in histories.items():
            for log in logs:
                tallies.setdefault((source, "as it is", None), Counter()).update(grade(log, None))
                for case, path in planted(log, scratch, rng):
                    tally = tallies.setdefault((source, case.name, case.truth), Counter())
                    tally.update(grade(path, case.truth))
    return [
        {"history": source, "case": name, "truth": truth or "healthy"}
        | {key: tally[key] for key in ("logs", "hits", "misses", "false_alarms")}
        for (source, name, truth), tally in tallies.items()
    ]


def manual_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    logs = {row["history"]: row["logs"] for row in rows if row["case"] == "as it is"}
    yield f"Measured here, on {logs['generated']} generated and {logs['field']} field logs.\n"
    yield "| Truth | Cases | Errors | All errors are in |\n|---|--:|--:|---|"
    for truth in dict.fromkeys(row["truth"] for row in rows):
        own = [row for row in rows if row["truth"] == truth]
        errors = [(row["case"], row["misses"] + row["false_alarms"]) for row in own]
        names = "; ".join(dict.fromkeys(case for case, amount in errors if amount))
        cases = sum(row["logs"] for row in own)
        yield f"| {truth} | {cases} | {sum(amount for _, amount in errors)} | {names} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=(__doc__ or "").partition("\n")[0])
    parser.add_argument("field_logs", nargs="?", type=Path, help="a folder of healthy, real logs")
    parser.add_argument("--seeds", type=int, default=10, help="generated logs of each format")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    rows = measure_accuracy(args.field_logs, args.seeds)
    if args.field_logs:
        put_table("scan.md", "detector", manual_lines(rows))
    if args.json:
        print_json({"cases": rows})
        return
    print_table(list(rows[0]), [list(row.values()) for row in rows])
    say()
    say("The mix of cases is arbitrary, so read each row by itself and not as a share of all.")


if __name__ == "__main__":
    main()

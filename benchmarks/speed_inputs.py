"""The logs and homes of the speed table. All are generated."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from statistics import NormalDist

import msgspec

from dshlab import LogReader, Recipe
from dshlab.log.chunks import run_deltas
from dshlab.logwriter import FrameWriter, encode_row
from dshlab.synth.home import generate_into

Builder = Callable[[Path], Path]  # Fills a DSH home, and returns its one log or the home itself.

# The harness's makers give these sizes for their corpus: p50 53, p90 709, p99 7,229 events.
_SESSIONS, _LARGEST = 1_650, 84_467
_SIZES = NormalDist(math.log(53), math.log(7_229 / 53) / NormalDist().inv_cdf(0.99))


def poisoned(seq: int, version: int = 0, **knobs: int) -> Builder:
    """One log with a dangling call, so that `repair` has work to do."""
    recipe = msgspec.structs.replace(Recipe(seq, version, 7, fault="dangling-call"), **knobs)
    return lambda home: generate_into(home, recipe)


def many_sessions(version: int) -> Builder:
    def build(home: Path) -> Path:
        for number in range(_SESSIONS):
            size = math.exp(_SIZES.inv_cdf((number + 0.5) / _SESSIONS))
            # With field-sized replies, the largest v4 session alone would pass 250 MB.
            deltas = 20 if version else None
            recipe = Recipe(
                min(_LARGEST, max(30, round(size))), version, number, step_deltas=deltas
            )
            generate_into(home, recipe)
        return home

    return build


def _rewritten(source: Builder, rows_for: Callable[[dict], Iterable[dict]]) -> Builder:
    """The same log with each row replaced, and a frame for each new row."""

    def build(home: Path) -> Path:
        log = source(home)
        reader = LogReader(log)
        rewritten = log.with_suffix(".tmp")
        with rewritten.open("wb") as file:
            writer = FrameWriter(file)
            writer.write(reader.header_line)
            for row in reader.objects():
                for new_row in rows_for(row):
                    writer.write(encode_row(new_row))
        return rewritten.replace(log)

    return build


def one_event_a_frame(seq: int) -> Builder:
    def unpacked(row: dict) -> Iterable[dict]:
        if "seq0" not in row:
            yield row
            return
        step = {key: row["data"][key] for key in ("turn", "step")}
        for number, chunk in enumerate(run_deltas(row["type"], row["data"]), row["seq0"]):
            data = {**step, "chunk": chunk}
            yield {"type": "assistant/chunk", "seq": number, "time": row["time0"], "data": data}

    return _rewritten(poisoned(seq), unpacked)


def one_huge_result(megabytes: int) -> Builder:
    unused = [megabytes]

    def inflated(row: dict) -> Iterable[dict]:
        if row["type"] == "tool/result" and unused:
            text = Random(0).randbytes(unused.pop() * 500_000).hex("\n", 40)
            row["data"]["message"]["content"][0]["content"][0]["text"] = text
        yield row

    return _rewritten(poisoned(10_000), inflated)


INPUTS: dict[str, Builder] = {
    "v0, 10k seq": poisoned(10_000),
    "v0, 100k seq": poisoned(100_000),
    "v0, 1M seq": poisoned(1_000_000),
    "v0, 10M seq": poisoned(10_000_000),
    "v0, 1,650 sessions": many_sessions(0),
    "v4, 500 seq": poisoned(500, 4),
    "v4, 10k seq": poisoned(10_000, 4),
    "v4, 1M seq": poisoned(1_000_000, 4),
    "v4, 10M seq": poisoned(10_000_000, 4),
    "v4, 1,650 sessions": many_sessions(4),
    "v0, one 100 MB result": one_huge_result(100),
    "v0, 300k seq, one event a frame": one_event_a_frame(300_000),
    "v0, 1M seq, 20,000 nodes": poisoned(1_000_000, surface_nodes=20_000),
    "v0, 1M seq, 500 compactions": poisoned(1_000_000, compactions=500),
}

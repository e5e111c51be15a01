"""The logs and homes of the speed table, all generated, and the jobs that are timed on each."""

import math
import shutil
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from statistics import NormalDist
from typing import NamedTuple

import msgspec

from dshlab import LogReader, Recipe
from dshlab.log.chunks import run_deltas
from dshlab.log.rewriter import FrameWriter, encode_row
from dshlab.synth.home import generate_into
from own_dsh import own_dsh
from speed_repair import lose_the_first_result

Builder = Callable[[Path], Path]  # Fills a DSH home, and returns its one log or the home itself.

# The harness's makers give these sizes for their corpus: p50 53, p90 709, p99 7,229 events.
_LARGEST = 84_467
_SESSIONS = 5_343  # The largest home that has been reported.
_SIZES = NormalDist(math.log(53), math.log(7_229 / 53) / NormalDist().inv_cdf(0.99))


def poisoned(seq: int, version: int = 0, **knobs: int) -> Builder:
    """One log with a dangling call, so that `repair` has work to do."""
    recipe = msgspec.structs.replace(Recipe(seq, version, 7, fault="dangling-call"), **knobs)
    return lambda home: generate_into(home, recipe)


def healthy(seq: int, version: int = 0) -> Builder:
    return lambda home: generate_into(home, Recipe(seq, version))


def many_sessions(version: int, sessions: int = _SESSIONS) -> Builder:
    def build(home: Path) -> Path:
        for number in range(sessions):
            size = math.exp(_SIZES.inv_cdf((number + 0.5) / sessions))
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


def damaged_early(source: Builder) -> Builder:
    def build(home: Path) -> Path:
        log = source(home)
        lose_the_first_result(log, log.with_suffix(".tmp"))
        return log.with_suffix(".tmp").replace(log)

    return build


def exported(source: Builder) -> Builder:
    def build(home: Path) -> Path:
        reader, export = LogReader(source(home)), home / "dsh-session-export.zip"
        name = reader.path.name.removesuffix(".zstd")
        with (
            zipfile.ZipFile(export, "w", zipfile.ZIP_DEFLATED) as zipped,
            zipped.open(name, "w") as log,
        ):
            log.write(reader.header_line)
            log.writelines(reader.blocks())
        return export

    return build


def recorded(turns: int) -> Builder:
    """A real DSH, in sessions of 20 turns, with a plugin that holds up one turn in 50."""
    plugin = """let turns = 0
    export const apply = (ctx) =>
      void ctx.on('agent/pre-step', (_, next) => (++turns % 50 || burn(700), next()))"""
    script = f"for (let n = 0; n < {turns}; n++) {{ if (n % 20 == 0) await open(); await turn() }}"

    def build(folder: Path) -> Path:
        with own_dsh(folder) as dsh:
            dsh.add_plugin("slow", plugin)
            dsh.run(script, folder / "recording").check_returncode()
        return folder / "recording"

    return build


def reference_run(folder: Path) -> Path:
    return shutil.copytree(Path(__file__).parents[1] / "results/reference", folder / "run")


class Input(NamedTuple):
    build: Builder
    jobs: tuple[str, ...]
    with_peers: bool = False  # They take up to a minute each on the larger ones, or fail.


_READING = ("decompression", "meter", "trace", "scan")
_ON_ONE_CORE = ("meter, one core", "trace, one core", "scan, one core")
_REWRITING = ("repair", "repair --release", "share")
_FROM_STEPS = ("trace --out", "calibrate", "repair --keep-turns")
_ALL = (*_READING, *_REWRITING, *_FROM_STEPS, "replay", "generate")
_IN_HARNESS = ("bare harness", "blame", "scan --verify", "repair --verify")
_OF_A_HOME = ("decompression", "trace", "scan", "repair (plan)", "calibrate", "meter by id")

INPUTS = {
    "v0, 10k seq": Input(poisoned(10_000), _ALL, with_peers=True),
    "v0, 1M seq": Input(poisoned(1_000_000), (*_ALL, *_ON_ONE_CORE), with_peers=True),
    "v0, 10M seq": Input(poisoned(10_000_000), (*_READING, "repair")),
    "v4, 500 seq": Input(poisoned(500, 4), _ALL, with_peers=True),
    "v4, 10k seq": Input(poisoned(10_000, 4), _READING, with_peers=True),
    "v4, 100k seq": Input(poisoned(100_000, 4), (*_READING, *_REWRITING, *_FROM_STEPS)),
    "v4, 1M seq": Input(poisoned(1_000_000, 4), (*_READING, *_FROM_STEPS, "repair", "replay")),
    "v4, 1M seq, damaged early": Input(
        damaged_early(poisoned(1_000_000, 4)), ("decompression", "repair")
    ),
    "export of v0, 1M seq": Input(exported(poisoned(1_000_000)), (*_READING, *_REWRITING)),
    "export of v4, 500 seq": Input(exported(poisoned(500, 4)), (*_READING, *_REWRITING)),
    "v0, 534 sessions": Input(many_sessions(0, 534), _OF_A_HOME, with_peers=True),
    "v0, 5,343 sessions": Input(many_sessions(0), (*_OF_A_HOME, "trace --out")),
    "v0, 500k seq, in the harness": Input(healthy(500_000), _IN_HARNESS),
    # No headline needs the rest, which a slow machine may not reach.
    "a recording of 50 turns": Input(recorded(50), ("blame of a recording",)),
    "a recording of 500 turns": Input(recorded(500), ("blame of a recording",)),
    "v4, 500 seq, in the harness": Input(healthy(500, 4), (*_IN_HARNESS, "experiment")),
    "v4, 534 sessions": Input(many_sessions(4, 534), _OF_A_HOME),
    "v0, one 100 MB result": Input(one_huge_result(100), (*_READING, "repair")),
    "v0, 100k seq, one event a frame": Input(one_event_a_frame(100_000), _READING),
    "v0, 1M seq, 20,000 nodes": Input(poisoned(1_000_000, surface_nodes=20_000), _READING),
    "the reference run": Input(reference_run, ("report", "compare")),
    "a slow plugin": Input(lambda folder: folder, ("growth",)),
}

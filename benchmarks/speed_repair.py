"""How long `repair` takes: against decompression alone, and as the number of faults grows.

Prints Markdown. Run it on a quiet machine with two cores; it takes about two minutes.
"""

import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import zstandard

import dshlab
from dshlab.log.frames import frame_ends, read_range
from dshlab.log.rewriter import FrameWriter, decode_row, encode_row
from dshlab.repair import Aim, rewrite_log
from dshlab.repair.cures import blank_event

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from repair_faults import Faulty

_REPEATS = 3
_GROWING: dict[str, tuple[int, Callable[[Faulty], object]]] = {
    "poisoned and compacted turns": (4, lambda s: s.poisoned_turn().compact()),
    "poisoned and pruned turns": (4, lambda s: s.poisoned_turn(["c"]).prune(s.surface[-1])),
    "plugin events": (0, lambda s: s.add_faults("plugin event")),
    "rewind markers": (0, lambda s: s.add_faults("rewind marker")),
    "empty call ids": (0, lambda s: s.add_faults("empty call id")),
    "rows stored twice": (0, lambda s: s.add_faults("rows stored twice")),
}


def seconds(work: Callable[[], object], clock: Callable[[], float] = time.perf_counter) -> float:
    def once() -> float:
        start = clock()
        work()
        return clock() - start

    return min(once() for _ in range(_REPEATS))


def decompress(log: Path) -> None:
    with log.open("rb") as file:
        stream = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        while stream.read(2**18):
            pass


def repair(log: Path) -> None:
    output = log.with_name("repaired")
    assert rewrite_log(log, output=output, aim=Aim(4, True)).changes
    output.unlink()


def apply(log: Path) -> None:
    backup = rewrite_log(log, apply=True).backup
    assert backup
    backup.replace(log)


def lose_the_first_result(log: Path, damaged: Path) -> None:
    """Every other frame keeps its bytes, since the floor depends on how a log is framed."""
    with log.open("rb") as source, damaged.open("wb") as file:
        start = 0
        for end in frame_ends(source, log.stat().st_size):
            frame = b"".join(read_range(source, start, end))
            text = zstandard.ZstdDecompressor().decompressobj().decompress(frame)
            events = [decode_row(line) or {} for line in text.splitlines()]
            if results := [event for event in events if event["type"] == "tool/result"]:
                blank_event(results[0])
                FrameWriter(file).write(b"".join(map(encode_row, events)))
                shutil.copyfileobj(source, file)
                return
            file.write(frame)
            start = end


def main(folder: Path) -> None:
    recipe = dshlab.Recipe(1_000_000, 4, 7, fault="dangling-call")
    late, early = dshlab.generate(recipe, folder / "late.zstd").path, folder / "early.zstd"
    lose_the_first_result(late, early)
    print("| v4 log of 1M seq, damaged | Decompression (s) | Plan | --output | --apply |")
    print("|---|---|---|---|---|")
    for place, log in (("near its end", late), ("near its start", early)):
        floor_s = seconds(partial(decompress, log))
        ratios = [seconds(partial(job, log)) / floor_s for job in (rewrite_log, repair, apply)]
        print(f"| {place} | {floor_s:.2f} |", *(f"{ratio:.1f}x |" for ratio in ratios))

    print("\n| Faults | 1,000 (CPU s) | 10,000 (CPU s) | Ratio |\n|---|---|---|---|")
    for name, (version, add_fault) in _GROWING.items():
        times_s = []
        for faults in (1_000, 10_000):
            session = Faulty(version)
            for _ in range(faults):
                add_fault(session)
            log = session.write(folder / "faults.zstd")
            times_s.append(seconds(partial(repair, log), time.process_time))
        print(f"| {name} | {times_s[0]:.2f} | {times_s[1]:.2f} | {times_s[1] / times_s[0]:.1f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))

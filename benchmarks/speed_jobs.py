"""What the speed table times: each job as a command and as a library call.

`python speed_jobs.py JOB INPUT SCRATCH SMALL_INPUT` prints one library call's time in ms.
"""

import sys
import time
import warnings
from collections.abc import Callable
from functools import cache
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import mkdtemp
from typing import NamedTuple

import dshlab
from speed_floor import decompress_only

NEWEST = "0.2.1rc2"
_ENOUGH_S = 0.05


class Job(NamedTuple):
    words: str | None  # The command. IN is the input, and OUT a path that does not exist yet.
    call: Callable[[Path, Path], object]
    in_harness: bool = False  # Its floor is then one bare process of the harness.


@cache
def recipe_like(log: Path) -> "dshlab.Recipe":
    return dshlab.Recipe(dshlab.measure_log(log).log_revision, dshlab.LogReader(log).header.version)


def _decompress(path: Path, _: Path) -> None:
    decompress_only(_logs(path))


_logs = cache(lambda path: dshlab.find_logs(path))


def _bare_harness(log: Path, _: Path) -> None:
    with dshlab.Harness() as dsh:
        dsh.resume(log)
        dsh.turn()
        dsh.turn()


def _session_id(home: Path) -> str:
    return _logs(home)[-1].parent.name


def _slow_plugin() -> "dshlab.Plugin":
    return dshlab.bundled_plugin("read-event-habit")


def _experiment(log: Path, out: Path) -> None:
    slow = dshlab.Setup(plugins=[dshlab.bundled_plugin("stall-delay", delay_ms=50)])
    dshlab.experiment({"stock": dshlab.Setup(), "slow": slow}, [log], blocks=3, out=out)


JOBS = {
    "decompression": Job(None, _decompress),
    "meter": Job("meter IN", lambda log, _: dshlab.measure_log(log)),
    "meter by id": Job("meter ID", lambda home, _: dshlab.measure_log(_session_id(home))),
    "trace": Job("trace IN --json", lambda path, _: dshlab.trace(path)),
    "trace --out": Job(
        "trace IN --out OUT", lambda path, out: dshlab.report_trace(dshlab.trace(path), out)
    ),
    "scan": Job("scan IN --json", lambda path, _: dshlab.scan(path)),
    "repair": Job("repair IN -o OUT", lambda log, out: dshlab.repair_log(log, output=out)),
    "repair --release": Job(
        f"repair IN -o OUT --release {NEWEST}",
        lambda log, out: dshlab.repair_log(log, output=out, release=NEWEST),
    ),
    "repair --keep-turns": Job(
        "repair IN -o OUT --keep-turns 2",
        lambda log, out: dshlab.repair_log(log, output=out, keep_turns=2),
    ),
    "repair (plan)": Job("repair IN --json", lambda home, _: dshlab.repair_logs(home)),
    "share": Job("share IN -o OUT", lambda log, out: dshlab.share(log, out)),
    "calibrate": Job(
        "calibrate IN --out OUT", lambda path, out: dshlab.calibrate_from_history(path, out)
    ),
    "replay": Job("replay IN", lambda log, _: dshlab.time_replay(log)),
    "generate": Job(
        "generate --seq SEQ --format FORMAT -o OUT",
        lambda log, out: dshlab.generate(recipe_like(log), out),
    ),
    "report": Job("report IN", lambda folder, _: dshlab.build_report(folder)),
    "compare": Job("compare IN IN", lambda folder, _: dshlab.compare(folder, folder)),
    "blame of a recording": Job(
        "blame IN --out OUT", lambda folder, out: dshlab.blame(folder, out)
    ),
    "bare harness": Job(None, _bare_harness, True),
    "blame": Job("blame IN --out OUT", lambda log, out: dshlab.blame(log, out), True),
    "scan --verify": Job("scan IN --verify", lambda path, _: dshlab.scan(path, verify=True), True),
    "repair --verify": Job(
        "repair IN --verify", lambda log, _: dshlab.repair_log(log, verify=True), True
    ),
    "growth": Job(
        "growth --plugin PLUGIN --out OUT --time-limit 35",
        lambda _, out: dshlab.growth(_slow_plugin(), out, time_limit_s=35),
        True,
    ),
    "experiment": Job(None, _experiment, True),
}


def command(job: Job, path: Path, out: Path) -> list[str]:
    values: dict[str, Callable[[], object]] = {
        "IN": lambda: path,
        "OUT": lambda: out,
        "PLUGIN": lambda: _slow_plugin().path,
        "ID": lambda: _session_id(path),
        "SEQ": lambda: recipe_like(path).seq,
        "FORMAT": lambda: f"v{recipe_like(path).format}",
    }
    return [str(values[word]()) if word in values else word for word in str(job.words).split()]


def main(name: str, path: str, scratch: str, small: str) -> None:
    warnings.simplefilter("ignore", dshlab.LabWarning)
    job, outs = JOBS[name], (Path(mkdtemp(dir=scratch), "out.zip") for _ in count())
    if name == "decompression":
        _logs(Path(path))
    if name == "generate":
        recipe_like(Path(path))
    if not job.in_harness:  # A first call, so that importing is not timed.
        takes_a_log = name not in ("meter by id", "report", "compare", "blame of a recording")
        job.call(Path(small if takes_a_log else path), next(outs))
    times_s: list[float] = []
    while sum(times_s) < _ENOUGH_S:
        out, start_s = next(outs), time.perf_counter()
        job.call(Path(path), out)
        times_s.append(time.perf_counter() - start_s)
    print(median(times_s) * 1e3)


if __name__ == "__main__":
    main(*sys.argv[1:])

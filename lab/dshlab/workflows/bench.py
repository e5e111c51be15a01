"""The whole lab, end to end."""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from dshlab.harness import release_for_format
from dshlab.log.discovery import Paths
from dshlab.measure.corpora import content_sha256, ladder
from dshlab.measure.speed import time_side_by_side
from dshlab.records.speed import SPEED, SpeedSettings
from dshlab.records.store import results_folder
from dshlab.report.build import Report, build_report
from dshlab.tracing import Trace, trace
from dshlab.workflows.replay import SEED, record_replay_study


def bench(logs: Paths = None, *, quick: bool = False, out: Path | str | None = None) -> Report:
    """Run every study and write one report. `logs` adds your own sessions to the shipped tables."""
    own = trace(logs) if logs else Trace([])  # A bad path should fail now, not minutes in.
    folder = results_folder(out, "bench")
    stages: dict[str, Callable[[], object]] = {
        "the replay, in Python": lambda: record_replay_study(folder, quick, logs, own),
    }
    if not quick:
        stages["the lab's own speed"] = lambda: record_speed(folder)
    print(f"Records go to {folder} as they come.", file=sys.stderr)
    for number, (title, run) in enumerate(stages.items(), 1):
        print(f"[{number}/{len(stages)}] {title}", file=sys.stderr)
        run()
    return build_report(folder)


def record_speed(folder: Path) -> None:
    corpus = ladder()[-1]
    with tempfile.TemporaryDirectory() as scratch:
        log = corpus.build(Path(scratch))
        settings = SpeedSettings(
            blocks=7,
            seed=SEED,
            release=release_for_format(corpus.recipe.format).version,
            events=corpus.recipe.seq,
            file_bytes=log.stat().st_size,
            sha256=content_sha256(log),
        )
        with SPEED.create(folder, settings) as save:
            for row in time_side_by_side(log, settings):
                save(row)

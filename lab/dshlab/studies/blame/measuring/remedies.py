"""Running a session with its culprit still there: after `/compact`, and on the newest release."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from warnings import catch_warnings, filterwarnings

from dshlab.diagnosis.examination import Diagnosis
from dshlab.engine.failure import Failure
from dshlab.engine.process import Run, play
from dshlab.engine.scheduler import Scheduler
from dshlab.engine.script import Instruments, KeepLog, Script
from dshlab.harness import HarnessError, Setup
from dshlab.harness.builds.cache import cache_folder, entry_name
from dshlab.harness.builds.choosing import has_upgrade
from dshlab.harness.builds.releases import NEWEST
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.log.errors import LabWarning, LogError
from dshlab.studies.blame.analysis.inquiry import Conclusion, remedies_for
from dshlab.studies.blame.measuring.recorded import has_plugin_events
from dshlab.studies.blame.measuring.reopening import play_and_reopen
from dshlab.studies.blame.records import WAITS, RunVariant

LIMIT_S = 120


def is_behind_newest(diagnosis: Diagnosis, copy: PreparedCopy) -> bool:
    """An event or a field that our newest release does not know may come from a newer DSH."""
    return has_upgrade(copy.setup, copy.build) and not has_plugin_events(diagnosis, NEWEST)


def try_remedies(
    worst: Conclusion, original: Path, copy: PreparedCopy, script: Script, *, may_upgrade: bool
) -> Iterator[tuple[RunVariant, Run]]:
    scheduler = Scheduler("remedies", time_limit_s=LIMIT_S)
    without, wanted = worst.seen_in.variant.without, remedies_for(worst)
    # In a quicker run, a plugin's timer may fire in a later wait, or after the last.
    is_whole = worst.kind in ("slow", "memory")
    is_whole |= worst.state == "reopen"
    steps = script.steps[: None if is_whole else WAITS.index(worst.state)]
    script = replace(script, steps=steps, instruments=Instruments(without, linger=is_whole))
    not_tried = Run.failed(Failure("failed", HarnessError("The remedy was not tried.")))

    def run(log: Path, setup: Setup) -> Run:
        hurried = replace(script, timeout_s=scheduler.timeout_s(script.timeout_s))
        return play_and_reopen(setup, log, hurried, copy.scratch)

    if "compacted" in wanted:
        log = _compacted(copy)
        yield RunVariant(without, "compacted"), run(log, copy.setup) if log else not_tried
    if "newest" in wanted and may_upgrade:
        seen = not_tried
        if not (cache_folder() / entry_name(NEWEST.wheel)).is_dir():  # Only `--release` downloads.
            seen = Run.failed(Failure("not-installed", HarnessError("It is not in the cache.")))
        elif scheduler.left_s > 0:
            newest = replace(copy.setup, release=NEWEST.version, dsh=None)
            with suppress(LogError), prepared_copy(original, newest) as new, catch_warnings():
                filterwarnings("ignore", ".* did not load ", LabWarning)  # The answer says that.
                seen = run(new.path, new.setup)
        yield RunVariant(without, "newest"), seen


def _compacted(copy: PreparedCopy) -> Path | None:
    """Stock code compacts the copy, so that a plugin which hangs cannot stop that."""
    stock = replace(copy.setup, plugins=(), profile=None, workspace=None, web=False)
    log = copy.scratch / "compacted.zstd"
    script = Script(steps=("open", "compact", KeepLog(log)), timeout_s=LIMIT_S / 4)
    return None if play(stock, copy.path, script).trace.stopped or not log.exists() else log

"""Running a session with its culprit still there: after `/compact`, and on the newest release."""

import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import Harness, HarnessError, Setup, is_installed
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.harness.releases import NEWEST
from dshlab.log.errors import LogError
from dshlab.studies.blame.analysis.inquiry import Conclusion, remedies_for
from dshlab.studies.blame.analysis.processes import RunVariant
from dshlab.studies.blame.measuring.run import Seen, observe

LIMIT_S = 120


def try_remedies(
    worst: Conclusion, original: Path, copy: PreparedCopy, timeout_s: float
) -> Iterator[tuple[RunVariant, Seen | Missing]]:
    scheduler = Scheduler("remedies", time_limit_s=LIMIT_S)
    without, wanted = worst.seen_in.variant.without, remedies_for(worst)
    is_late = (
        worst.kind == "memory" or worst.seen_in.waits[worst.state].background_ms > worst.size / 2
    )

    def run(log: Path, setup: Setup) -> Seen:
        limit_s, until = scheduler.timeout_s(timeout_s), "warm" if is_late else worst.state
        return observe(log, setup, limit_s, without=without, until=until, linger=is_late)

    if "compacted" in wanted:
        seen = scheduler.attempt(lambda: run(_compacted(copy), copy.setup))
        yield RunVariant(without, "compacted"), seen
    if "newest" in wanted and copy.release != NEWEST:
        seen = Missing("not-installed", HarnessError("The newest release was not tried."))
        # A remedy is not worth a download of 300 MB that nobody asked for.
        if is_installed(NEWEST.version, stock_node=True) and scheduler.left_s > 0:
            newest = replace(copy.setup, release=NEWEST.version, dsh=None)
            with suppress(LogError), prepared_copy(original, newest) as new:
                seen = scheduler.attempt(lambda: run(new.path, new.setup))
        yield RunVariant(without, "newest"), seen


def _compacted(copy: PreparedCopy) -> Path:
    """Stock code compacts the copy, so that a plugin which hangs cannot stop that."""
    with Harness(replace(copy.setup, plugins=(), profile=None, workspace=None, web=False)) as dsh:
        dsh.resume(copy.path, timeout_s=LIMIT_S / 4)
        if dsh.compact(timeout_s=LIMIT_S / 4).outcome != "compacted":
            raise HarnessError("`/compact` did not shorten the session.")
        folder = copy.scratch / "compacted"
        folder.mkdir(exist_ok=True)
        return Path(shutil.copy(dsh.log_path(), folder))

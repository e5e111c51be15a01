"""Running a session with its culprit still there: after `/compact`, and on the newest release."""

import re
import shutil
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from dshlab.experiment.scheduler import Missing, Scheduler
from dshlab.harness import Build, Harness, HarnessError, HarnessUnavailable, Setup
from dshlab.harness.cache import unpacked
from dshlab.harness.copies import PreparedCopy, prepared_copy
from dshlab.harness.releases import NEWEST
from dshlab.log.errors import LabWarning, LogError
from dshlab.studies.blame.analysis.inquiry import Conclusion, remedies_for
from dshlab.studies.blame.analysis.processes import RunVariant
from dshlab.studies.blame.measuring.run import Seen, observe

LIMIT_S = 120
DOWNLOAD_LIMIT_S = 120


def try_remedies(
    worst: Conclusion, original: Path, copy: PreparedCopy, timeout_s: float
) -> Iterator[tuple[RunVariant, Seen | Missing]]:
    scheduler = Scheduler("remedies", time_limit_s=LIMIT_S)
    without, wanted = worst.seen_in.variant.without, remedies_for(worst)
    # In a quicker run, a plugin's timer may fire in a later wait, or after the last.
    is_whole = worst.kind in ("slow", "memory")

    def run(log: Path, setup: Setup) -> Seen:
        limit_s, until = scheduler.timeout_s(timeout_s), "warm" if is_whole else worst.state
        return observe(log, setup, limit_s, without=without, until=until, linger=is_whole)

    if "compacted" in wanted:
        seen = scheduler.attempt(lambda: run(_compacted(copy), copy.setup))
        yield RunVariant(without, "compacted"), seen
    if "newest" in wanted and _is_older(copy.build):
        seen = Missing("failed", HarnessError("The newest release was not tried."))
        if (left_s := scheduler.left_s) > 0:  # The download has a limit of its own.
            newest = replace(copy.setup, release=NEWEST.version, dsh=None)
            try:
                unpacked(NEWEST.wheel, DOWNLOAD_LIMIT_S)
                scheduler = Scheduler("remedies", time_limit_s=left_s)
                with suppress(LogError), prepared_copy(original, newest) as new:
                    seen = scheduler.attempt(lambda: run(new.path, new.setup))
            except HarnessUnavailable as error:
                warnings.warn(str(error), LabWarning, stacklevel=1)
                seen = Missing("not-installed", error)
        yield RunVariant(without, "newest"), seen


def _is_older(build: Build) -> bool:
    """A user's own build may write the newest format, and still be older."""
    own, newest = ([*map(int, re.findall(r"\d+", v)[:3])] for v in (build.version, NEWEST.version))
    return build.log_format < NEWEST.log_format or own < newest


def _compacted(copy: PreparedCopy) -> Path:
    """Stock code compacts the copy, so that a plugin which hangs cannot stop that."""
    with Harness(replace(copy.setup, plugins=(), profile=None, workspace=None, web=False)) as dsh:
        dsh.resume(copy.path, timeout_s=LIMIT_S / 4)
        if dsh.compact(timeout_s=LIMIT_S / 4).outcome != "compacted":
            raise HarnessError("`/compact` did not shorten the session.")
        folder = copy.scratch / "compacted"
        folder.mkdir(exist_ok=True)
        return Path(shutil.copy(dsh.log_path(), folder))

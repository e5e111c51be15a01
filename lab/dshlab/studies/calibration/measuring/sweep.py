"""Running the search in the real harness, and saving each run as it comes."""

import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dshlab.harness import (
    Harness,
    HarnessError,
    HarnessTimeout,
    LogRefused,
    Setup,
    install,
)
from dshlab.harness.copies import prepared_copy
from dshlab.harness.releases import Release
from dshlab.log.errors import LabError
from dshlab.log.text import LogText
from dshlab.progress import progress
from dshlab.studies.calibration.measuring.prefixes import Prefixes
from dshlab.studies.calibration.measuring.search import DEFAULT_TIME_LIMIT_S, RunFailed, Search
from dshlab.studies.calibration.records import (
    DEFAULT_BUDGETS,
    OWN_SESSION,
    SWEEP,
    Budgets,
    Level,
    Phase,
    SweepNote,
    SweepRun,
    SweepSettings,
)

# A stock harness loads a million seq in about 2 s. One load must not use up the whole limit.
_MAX_LOAD_S = 60.0


def record_sweep(
    log: Path | str,
    directory: Path,
    setup: Setup | None = None,
    budgets: Budgets = DEFAULT_BUDGETS,
    time_limit_s: float = DEFAULT_TIME_LIMIT_S,
    subject: str = OWN_SESSION,
) -> None:
    """Sweep a copy of `log` and write the records. The limit leaves out a first-use download."""
    setup = setup or Setup()
    with prepared_copy(log, setup) as adapted, Harness(setup) as harness:
        release, scratch = adapted.release, adapted.scratch
        install(release.version, stock_node=adapted.setup.stock_node)
        started_s = time.monotonic()
        prefixes = Prefixes(_in_format_of(release, adapted.path, scratch, time_limit_s))
        settings = SweepSettings(
            budgets=budgets,
            subject=subject,
            session_id=prefixes.header.id,
            format=prefixes.header.version,
            session_seq=prefixes.session_seq,
            turn_lengths_seq=prefixes.turn_lengths_seq,
            release=release.version,
            plugins=[plugin.path.name for plugin in setup.plugins],
            profile=setup.profile.name if setup.profile else None,
            time_limit_s=time_limit_s,
            first_compaction_seq=prefixes.first_compaction_seq,
            adaptations=adapted.adaptations,
        )
        with SWEEP.create(directory, settings) as save, progress("sweep", None) as bar:

            def save_and_show(row: SweepRun | SweepNote) -> None:
                save(row)
                if isinstance(row, SweepRun):
                    bar.note = f"{row.level} {row.phase} at {row.seq:,} seq"
                    bar.update()

            rig = _HarnessRig(harness, prefixes, scratch)
            left_s = time_limit_s - (time.monotonic() - started_s)
            try:
                Search(rig, prefixes.cuts, budgets, left_s, time.monotonic, save_and_show).run()
            except RunFailed as failure:
                detail = f" {failure.__cause__}" if failure.__cause__ else ""
                raise LabError(f"Nothing could be measured: {failure}.{detail}") from None


def _in_format_of(release: Release, log: Path, scratch: Path, timeout_s: float) -> Path:
    """Migrate once, so that sizes are in the seq that this release's guard will see."""
    if LogText(log).header.version >= release.log_format:
        return log
    with Harness(Setup(release=release.version)) as harness:
        harness.resume(log, timeout_s=timeout_s)
        return Path(shutil.copy(harness.log_path(), scratch))


class _HarnessRig:
    def __init__(self, harness: Harness, prefixes: Prefixes, scratch: Path) -> None:
        self._harness, self._prefixes = harness, prefixes
        self._prefix, self._compacted = scratch / "prefix.zstd", scratch / "compacted.zstd"
        self._prefix_seq: int | None = None

    def cold_turn(
        self, level: Level, phase: Phase, seq: int, timeout_s: float, limit_s: float
    ) -> SweepRun:
        deadline_s = time.monotonic() + limit_s
        log = self._compacted if phase == "after" else self._written(seq)
        with self._fresh_process(log, seq, deadline_s) as load_ms:
            turn = self._harness.turn(timeout_s=min(timeout_s, _left_s(deadline_s)))
        if turn.prestep_ms is None and not turn.timed_out:
            raise RunFailed(f"at {seq:,} seq the turn ended before its first step ({turn.outcome})")
        return SweepRun(
            level=level,
            phase=phase,
            seq=seq,
            surface_nodes=turn.surface_nodes,
            extended=self._prefixes.is_extended(seq),
            returned=turn.prestep_ms is not None,
            prestep_ms=round(turn.prestep_ms or turn.lower_bound_ms or 0, 1),
            compaction_ms=round(turn.compaction_ms, 1),
            load_ms=round(load_ms, 1),
        )

    def compact(self, seq: int, limit_s: float) -> None:
        deadline_s = time.monotonic() + limit_s
        with self._fresh_process(self._written(seq), seq, deadline_s):
            outcome = self._harness.compact(timeout_s=_left_s(deadline_s)).outcome
            if outcome != "compacted":
                raise RunFailed(f"at {seq:,} seq the outcome of /compact was '{outcome}'")
            shutil.copyfile(self._harness.log_path(), self._compacted)

    def _written(self, seq: int) -> Path:
        if self._prefix_seq != seq:
            self._prefixes.write(seq, self._prefix)
            self._prefix_seq = seq
        return self._prefix

    @contextmanager
    def _fresh_process(self, log: Path, seq: int, deadline_s: float) -> Iterator[float]:
        """Yield the load time. The harness's own words may quote the log, so none is recorded."""
        try:
            yield self._harness.resume(log, timeout_s=min(_MAX_LOAD_S, _left_s(deadline_s))).load_ms
        except LogRefused as error:
            raise RunFailed(f"the harness refused the session at {seq:,} seq") from error
        except HarnessTimeout as error:
            raise RunFailed(f"the harness did not load {seq:,} seq in time") from error
        except HarnessError as error:
            raise RunFailed(f"the harness failed at {seq:,} seq") from error
        finally:
            self._harness.kill()


def _left_s(deadline_s: float) -> float:
    return max(1.0, deadline_s - time.monotonic())

"""Naming the plugin that stalls a session, with a report and CPU profiles."""

import json
from pathlib import Path

from dshlab.harness import Setup
from dshlab.log.discovery import resolve_log
from dshlab.records.folder import results_folder
from dshlab.studies.blame.analysis.result import Blame, analyse, as_it_is
from dshlab.studies.blame.chapter.cpuprofile import cpuprofile
from dshlab.studies.blame.measuring.study import record_blame
from dshlab.studies.blame.records import BLAME
from dshlab.studies.reporting import build_report

DEFAULT_TIMEOUT_S = 60.0


def blame(
    log: Path | str,
    out: Path | str | None = None,
    *,
    setup: Setup | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Blame:
    """Resume a copy of `log` in the real harness, and find out who spends its cold preStep.

    `timeout_s` bounds each turn. A turn that outlasts it is stopped, and still attributed.
    """
    log = resolve_log(log)
    with results_folder(out, "blame") as folder:
        record_blame(log, setup or Setup(), timeout_s, folder)
        records = BLAME.require(folder)
        result = analyse(records.settings, records.rows)
        turns = as_it_is(records.rows)
        for state in ("warm", "cold"):
            path = folder / f"{state}.cpuprofile"
            path.unlink(missing_ok=True)  # An earlier run's would pass for this one's.
            trace = turns[state].trace if state in turns else None
            if trace and trace.samples:
                path.write_text(json.dumps(cpuprofile(trace)), encoding="utf-8")
        result.cpuprofile = path if path.exists() else None
        result.report = build_report(folder).html
    return result

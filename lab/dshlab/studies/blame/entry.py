"""Finding out why DSH is slow on one session, with a report and CPU profiles."""

from pathlib import Path

from dshlab.diagnosis.tracing.likeliest import likeliest_sessions
from dshlab.harness import Setup
from dshlab.log.discovery import resolve_log
from dshlab.log.homes import expanded
from dshlab.records.folder import results_folder
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.result import Blame, answer
from dshlab.studies.blame.chapter import chapter_of
from dshlab.studies.blame.measuring.study import record_blame
from dshlab.studies.blame.records import BLAME
from dshlab.studies.recording.entry import judge_recording
from dshlab.studies.recording.folder import is_recording
from dshlab.studies.reporting import build_report
from dshlab.studies.results import Results

DEFAULT_TIMEOUT_S = 60.0


def blame(
    log: Path | str | None = None,
    out: Path | str | None = None,
    *,
    setup: Setup | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    remedies: bool = True,
) -> Blame:
    """Start the real harness, open a copy of `log`, run two turns, and name who slows any of it.

    With no `log`, the likeliest session of the user's homes is taken. `timeout_s` bounds each wait:
    one that outlasts it is stopped, and still attributed. `remedies` tries `/compact` and the
    newest release against a confirmed culprit. If `log` is the folder of a recording, that is
    judged, and nothing runs.
    """
    if log is not None and is_recording(expanded(log)):
        return judge_recording(expanded(log), out)
    log = likeliest_sessions()[0].log if log is None else resolve_log(log)
    setup = setup or Setup()
    with results_folder(out, "blame") as folder:
        cause = record_blame(log, setup, timeout_s, folder, remedies=remedies)
        records = BLAME.require(folder)
        case = BlameCase(records.settings, records.rows)
        result = answer(case)
        is_alone = list(folder.glob("*.records.jsonl")) == [BLAME.path(folder)]
        analysed = Results([chapter_of(records, case, result)]) if is_alone else None
        result.report = build_report(folder, results=analysed).html
        result.cause = cause
        if setup.profile:
            result.locate_patch(setup.profile)
        profiles = (folder / f"{state}.cpuprofile" for state in ("cold", "open", "boot"))
        result.cpuprofile = next((path for path in profiles if path.exists()), None)
    return result

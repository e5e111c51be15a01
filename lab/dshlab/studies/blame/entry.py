"""Finding out why DSH is slow on one session, with a report and CPU profiles."""

from collections.abc import Callable
from pathlib import Path

from dshlab.diagnosis.tracing.likeliest import likeliest_sessions
from dshlab.harness import Setup
from dshlab.log.discovery import resolve_log
from dshlab.log.files import archive_of
from dshlab.log.homes import expanded, home_holding, is_usual_home
from dshlab.records.folder import results_folder
from dshlab.studies.blame.analysis.case import BlameCase
from dshlab.studies.blame.analysis.commands import Commands
from dshlab.studies.blame.analysis.result import Blame, answer
from dshlab.studies.blame.measuring.study import Findings, record_blame
from dshlab.studies.recording.entry import judge_recording
from dshlab.studies.recording.folder import is_recording
from dshlab.studies.reporting import build_report

DEFAULT_TIMEOUT_S = 60.0


def blame(
    log: Path | str | None = None,
    out: Path | str | None = None,
    *,
    setup: Setup | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    remedies: bool = True,
    on_verdict: Callable[[Blame], object] | None = None,
    on_findings: Callable[[Blame], object] | None = None,
) -> Blame:
    """Start the real harness, open a copy of `log`, run three turns, and name who slows any of it.

    With no `log`, the likeliest session of the user's homes is taken. `timeout_s` bounds each wait:
    one that outlasts it is stopped, and still attributed. `remedies` tries `/compact` and the
    newest release against a confirmed culprit. If `log` is the folder of a recording, that is
    judged, and nothing runs.

    While more processes are still to run, `on_verdict` gets an answer whose verdict, culprit,
    summary and proof are final. `on_findings` gets one that lacks only the remedies.
    """
    if log is not None and is_recording(expanded(log)):
        return judge_recording(expanded(log), out)
    path = likeliest_sessions()[0].log if log is None else resolve_log(log)
    chosen = setup or Setup()

    def answer_to(found: Findings) -> Blame:
        is_known = is_usual_home(home_holding(path)) and not archive_of(path)
        session = found.settings.session_id if is_known else str(path)
        commands = Commands(session, tuple(chosen.as_options()))
        result = answer(BlameCase(found.settings, found.processes, commands))
        result.cause = found.cause
        if chosen.profile:
            result.locate(chosen.profile)
        return result

    with results_folder(out, "blame") as folder:
        found = record_blame(
            path,
            chosen,
            timeout_s,
            folder,
            remedies=remedies,
            on_verdict=lambda early: on_verdict and on_verdict(answer_to(early)),
            on_findings=lambda early: on_findings and on_findings(answer_to(early)),
        )
        result = answer_to(found)
        result.report = build_report(folder).html
        profiles = (folder / f"{state}.cpuprofile" for state in ("cold", "open", "boot"))
        result.cpuprofile = next((file for file in profiles if file.exists()), None)
    return result

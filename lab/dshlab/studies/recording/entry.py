"""Recording the user's own DSH, and judging a recording."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dshlab.harness.home.patch_edits import append_edit, rows_text
from dshlab.harness.profiles import PATCH_NAME
from dshlab.log.errors import LabError, LabWarning
from dshlab.log.homes import dsh_home, find_homes
from dshlab.records.folder import results_folder
from dshlab.studies.blame.analysis.result import Blame
from dshlab.studies.recording.answer import answer
from dshlab.studies.recording.command import found_command, run_command
from dshlab.studies.recording.folder import ROW_DAYS, ROW_PREFIX, new_recording, recorder_rows
from dshlab.studies.recording.reading import read_processes
from dshlab.studies.recording.records import RECORDING, RecordingSettings
from dshlab.studies.reporting import build_report


@dataclass(frozen=True, slots=True)
class RecordedRun:
    status: int  # The command's own.
    recording: Path | None  # None if its folder could not be written.
    answer: Blame | None  # None if nothing was recorded.


@dataclass(frozen=True, slots=True)
class RecorderRows:
    patch: str
    patch_file: Path
    instruction: str  # It ends where `paste` is to be shown.
    paste: str  # The patch, in the style of that file.
    recording: Path
    removal: str


def record(
    command: Sequence[str],
    out: Path | str | None = None,
    *,
    on_start: Callable[[Path], object] = lambda folder: None,
) -> RecordedRun:
    """Run the command that starts the user's DSH, with the recorder. No fault of ours stops it."""
    found, folder = found_command(command), None
    try:
        folder = new_recording(out, days=None)
        on_start(folder)
    except OSError as error:
        warnings.warn(f"DSH runs without the recorder: {error}.", LabWarning, stacklevel=2)
    status = run_command(found, folder)
    try:
        return RecordedRun(status, folder, judge_recording(folder) if folder else None)
    except Exception as error:  # The exit status is still DSH's.
        warnings.warn(f"There is no answer. {error}", LabWarning, stacklevel=2)
        return RecordedRun(status, folder, None)


def record_rows(out: Path | str | None = None) -> RecorderRows:
    """The lines that load the recorder into a DSH that we cannot start. It changes no file."""
    last_used = max(find_homes() or [dsh_home()], key=_last_use_s)
    file, folder = last_used.absolute() / PATCH_NAME, new_recording(out, days=ROW_DAYS)
    rows = recorder_rows(folder)
    edit = append_edit(file, rows)
    if file.exists() and ROW_PREFIX.encode() in file.read_bytes():
        earlier = f"{file} has an earlier row, {ROW_PREFIX}..., and only the first one records."
        warnings.warn(f"{earlier} Take it out, and run this again.", LabWarning, stacklevel=2)
    removal = (
        "To stop, take out what you pasted, and restart DSH. If that leaves the file with no rows, "
        f"write `[]` in it. Recording also stops by itself after {ROW_DAYS} days."
    )
    return RecorderRows(
        rows_text(rows), file, edit.instruction(str(file)), edit.text, folder, removal
    )


def judge_recording(recording: Path, out: Path | str | None = None) -> Blame:
    """At any time: while DSH runs, while it hangs, or after a kill."""
    try:
        read = list(read_processes(recording))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise LabError(f"The journal in {recording} is not as the recorder writes it.") from error
    if not read:
        raise LabError(
            f"Nothing was recorded in {recording}. DSH must be started with the recorder: by "
            "`dshlab record -- COMMAND`, or after you paste the lines of `dshlab record --rows`."
        )
    result = answer([process for process, _ in read])
    try:
        with results_folder(out or recording, "blame") as folder:
            with RECORDING.create(folder, RecordingSettings()) as save:
                for process, _ in read:
                    save(process)
            result.report = build_report(folder).html
    except OSError as error:  # A full disk still leaves the answer.
        warnings.warn(f"The report was not saved: {error}.", LabWarning, stacklevel=2)
    for process, profile in read:
        if profile and process.switches and process.profile == result.profile:
            result.locate(profile)
    return result


def _last_use_s(home: Path) -> float:
    return max((path.stat().st_mtime for path in home.glob("sessions/*")), default=0)

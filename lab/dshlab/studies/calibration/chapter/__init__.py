"""The calibration chapter: a measured sweep, a history, or the one followed by the other."""

from dataclasses import replace
from pathlib import Path

from dshlab.diagnosis.guard_settings import FILE_NAME, GuardSettings, guard_file_text
from dshlab.records.store import SUFFIX
from dshlab.report.document import Chapter, Heading, Text
from dshlab.studies.calibration.analysis.guard_config import guard_sizes
from dshlab.studies.calibration.chapter.blocks import CalibrationChapter
from dshlab.studies.calibration.chapter.history_chapter import history_chapter
from dshlab.studies.calibration.chapter.sweep_chapter import sweep_chapter
from dshlab.studies.calibration.records import (
    HISTORY_STUDY,
    OWN_SESSION,
    OWN_SESSIONS,
    SWEEP,
    history_file,
)


def chapter(directory: Path) -> list[Chapter]:
    sweep, history = SWEEP.load(directory), history_file().load(directory)
    parts = [sweep_chapter(sweep)] if sweep else []
    parts += [history_chapter(history)] if history else []
    chapters: list[Chapter] = []
    if parts:
        whole = _joined(*parts) if len(parts) == 2 else parts[0]
        chapters.append(replace(whole, files={FILE_NAME: _guard_file(parts)}))
    # Folders of `bench` from 0.1.0 hold further histories, as examples.
    for path in sorted(directory.glob(f"{HISTORY_STUDY}-*{SUFFIX}")):
        example = history_file(path.name.removesuffix(SUFFIX)).require(directory)
        chapters.append(replace(history_chapter(example), aside=True))
    return chapters


def _joined(sweep: CalibrationChapter, history: CalibrationChapter) -> CalibrationChapter:
    """A user's own history is an answer too. Other people's is only background."""
    [told] = history.answers
    is_own = history.records.settings.subject == OWN_SESSIONS
    opening = [] if is_own else [Text(told.text)]
    lead = [history.lead] if history.lead else []
    return replace(
        sweep,
        answers=[*sweep.answers, told] if is_own else sweep.answers,
        findings=[*sweep.findings, Heading(history.title), *opening, *history.findings],
        method=[
            *sweep.method,
            Heading(history.title),
            *lead,
            *history.method,
            Text(history.records.provenance()),
        ],
        calibrations=(*sweep.calibrations, *history.calibrations),
    )


def _guard_file(parts: list[CalibrationChapter]) -> str | None:
    """The sizes of the first calibration of the user's own sessions. An example gives no file."""
    for part in parts:
        if part.records.settings.subject in (OWN_SESSION, OWN_SESSIONS):
            [found] = part.calibrations
            sizes = guard_sizes(found.warn, found.danger)
            if sizes is None or found.format is None:
                return guard_file_text(None)
            return guard_file_text(GuardSettings(found.format, *sizes))
    return None

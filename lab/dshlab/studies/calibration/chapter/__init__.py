"""The calibration chapters: one for a measured sweep, and one for each history."""

from pathlib import Path

from dshlab.records.store import SUFFIX
from dshlab.report.document import Chapter
from dshlab.studies.calibration.chapter.history_chapter import history_chapter
from dshlab.studies.calibration.chapter.sweep_chapter import sweep_chapter
from dshlab.studies.calibration.records import HISTORY_STUDY, SWEEP, history_file


def chapter(directory: Path) -> list[Chapter]:
    sweep = SWEEP.load(directory)
    studies = (
        path.name.removesuffix(SUFFIX) for path in directory.glob(f"{HISTORY_STUDY}*{SUFFIX}")
    )
    histories = [history_chapter(history_file(study), directory) for study in sorted(studies)]
    return [sweep_chapter(sweep), *histories] if sweep else histories

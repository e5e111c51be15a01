"""Every study, in the order of the report's chapters.

A name is the start of the study's record files, and its folder in this package. There, `chapter`
has `chapter(directory)`, which gives a Chapter, a list of them, or None.
"""

STUDIES = (
    "recording",
    "blame",
    "growth",
    "time_use",
    "experiment",
    "stall",
    "calibration",
    "replay",
    "poison",
    "speed",
    "bench",
)

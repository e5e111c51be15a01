"""Every study, in the order of the report's chapters.

A name is the start of the study's record files, and its folder in this package. There, `chapter`
has `chapter(directory)`, which gives a Chapter, a list of them, or None.
"""

# Each with its subject, for the title of a report that has several chapters.
STUDIES = {
    "recording": "recorded waits",
    "blame": "slow plugins",
    "growth": "a plugin's growth",
    "time_use": "where the time went",
    "experiment": "your experiment",
    "stall": "stalls",
    "calibration": "compaction",
    "replay": "replay",
    "poison": "failing sessions",
    "speed": None,
    "bench": None,
}

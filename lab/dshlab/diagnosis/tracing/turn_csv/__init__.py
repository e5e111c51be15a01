"""Reading the CSV that `trace` writes, also after a spreadsheet has saved it."""

from dshlab.diagnosis.tracing.turn_csv.reader import TABLE_SUFFIXES, read_turns_csv

__all__ = ["TABLE_SUFFIXES", "read_turns_csv"]

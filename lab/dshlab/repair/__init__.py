"""The only code that changes a user's files."""

from dshlab.repair.curing import Aim
from dshlab.repair.outcome import Branch, Change, Repair, Repairs
from dshlab.repair.procedure import Judge, rewrite_log
from dshlab.repair.undoing import undo_repair

__all__ = [
    "Aim",
    "Branch",
    "Change",
    "Judge",
    "Repair",
    "Repairs",
    "rewrite_log",
    "undo_repair",
]

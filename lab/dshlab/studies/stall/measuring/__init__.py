"""The cold-start stall, reproduced in the real harness under control."""

from dshlab.studies.stall.measuring.design import design_for
from dshlab.studies.stall.measuring.study import record_stall, run_design

__all__ = ["design_for", "record_stall", "run_design"]

"""The cold-start stall, reproduced in the real harness under control."""

from dshlab.measure.stall.design import design_for
from dshlab.measure.stall.study import record_stall, run_design

__all__ = ["design_for", "record_stall", "run_design"]

"""The harness's token meter, `TokenMeter._sync` and `measure()`, exact to the token."""

from dshlab.meter.fold import Measurement, TokenMeter, measure_log

__all__ = ["Measurement", "TokenMeter", "measure_log"]

"""Find out why a DeepSeek Harness session stalls, when to compact it, and how to repair it."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names load on first use, so that reading a log never pays for NumPy or matplotlib.
_MODULE_OF = {
    "LabError": "log.errors",
    "build_report": "report.build",
    "LabWarning": "log.errors",
    "LogReader": "log.reader",
    "find_logs": "log.discovery",
    "Turn": "log.turns",
    "Trace": "tracing",
    "trace": "tracing",
    "Measurement": "meter",
    "TokenMeter": "meter",
    "measure_log": "meter",
    "Recipe": "synth",
    "generate": "synth",
    "bench": "workflows.bench",
    "time_replay": "workflows.replay",
    "calibrate_from_history": "workflows.calibration",
    "calibrate_by_measuring": "workflows.calibration",
    "Budgets": "records.calibration",
    "Calibration": "analysis.calibration.result",
    "read_turns_csv": "turn_csv",
    "scan": "scanning",
    "Scan": "scanning",
    "Zones": "scanning",
    "calibrated_zones": "scanning.zones",
    "repair_log": "repair",
    "Repair": "repair",
    "reproduce_stall": "workflows.stall",
    "load_stall": "workflows.stall",
    "blame": "workflows.blame",
    "Blame": "analysis.blame.result",
    "Harness": "harness",
    "Setup": "harness",
    "Plugin": "harness",
    "compare": "workflows.comparison",
    "read_results": "report.results",
    "reproduce_poison": "workflows.poison",
    "example_home": "synth.home",
    "Results": "report.results",
    "Report": "report.build",
    "bundled_plugin": "harness",
}
__all__ = list(_MODULE_OF)

if TYPE_CHECKING:
    from dshlab.analysis.blame.result import Blame as Blame
    from dshlab.analysis.calibration.result import Calibration as Calibration
    from dshlab.harness import Harness as Harness
    from dshlab.harness import Plugin as Plugin
    from dshlab.harness import Setup as Setup
    from dshlab.harness import bundled_plugin as bundled_plugin
    from dshlab.log.discovery import find_logs as find_logs
    from dshlab.log.errors import LabError as LabError
    from dshlab.log.errors import LabWarning as LabWarning
    from dshlab.log.reader import LogReader as LogReader
    from dshlab.log.turns import Turn as Turn
    from dshlab.meter import Measurement as Measurement
    from dshlab.meter import TokenMeter as TokenMeter
    from dshlab.meter import measure_log as measure_log
    from dshlab.records.calibration import Budgets as Budgets
    from dshlab.repair import Repair as Repair
    from dshlab.repair import repair_log as repair_log
    from dshlab.report.build import Report as Report
    from dshlab.report.build import build_report as build_report
    from dshlab.report.results import Results as Results
    from dshlab.report.results import read_results as read_results
    from dshlab.scanning import Scan as Scan
    from dshlab.scanning import Zones as Zones
    from dshlab.scanning import scan as scan
    from dshlab.scanning.zones import calibrated_zones as calibrated_zones
    from dshlab.synth import Recipe as Recipe
    from dshlab.synth import generate as generate
    from dshlab.synth.home import example_home as example_home
    from dshlab.tracing import Trace as Trace
    from dshlab.tracing import trace as trace
    from dshlab.turn_csv import read_turns_csv as read_turns_csv
    from dshlab.workflows.bench import bench as bench
    from dshlab.workflows.blame import blame as blame
    from dshlab.workflows.calibration import calibrate_by_measuring as calibrate_by_measuring
    from dshlab.workflows.calibration import calibrate_from_history as calibrate_from_history
    from dshlab.workflows.comparison import compare as compare
    from dshlab.workflows.poison import reproduce_poison as reproduce_poison
    from dshlab.workflows.replay import time_replay as time_replay
    from dshlab.workflows.stall import load_stall as load_stall
    from dshlab.workflows.stall import reproduce_stall as reproduce_stall
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'dshlab' has no attribute {name!r}")
        return getattr(import_module(f"dshlab.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

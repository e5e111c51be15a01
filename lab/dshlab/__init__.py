"""Find out why a DeepSeek Harness session stalls, when to compact it, and how to repair it."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "0.1.0"

# Names load on first use, so that reading a log never pays for NumPy or matplotlib.
_MODULE_OF = {
    "LabError": "log.errors",
    "build_report": "report.build",
}
__all__ = list(_MODULE_OF)

if TYPE_CHECKING:
    from dshlab.log.errors import LabError as LabError
    from dshlab.report.build import build_report as build_report
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'dshlab' has no attribute {name!r}")
        return getattr(import_module(f"dshlab.{_MODULE_OF[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

"""What a timing depends on. No host name, user name or path is recorded."""

import os
import platform
import subprocess
from pathlib import Path

import msgspec

from dshlab import __version__


class Machine(msgspec.Struct, frozen=True):
    cpu: str
    cores: int
    memory_gib: float
    os: str
    python: str
    dshlab: str
    commit: str | None
    load_1min: float | None  # Windows keeps no such figure.

    def describe(self) -> str:
        return (
            f"{self.cpu}, {self.cores} cores, {self.memory_gib:.0f} GiB, {self.os}, "
            f"Python {self.python}"
        )

    def describe_load(self) -> str:
        return "load unknown" if self.load_1min is None else f"load {self.load_1min} at the start"


def this_machine() -> Machine:
    import psutil

    return Machine(
        cpu=_cpu_model(),
        cores=os.cpu_count() or 1,
        memory_gib=round(psutil.virtual_memory().total / 2**30, 1),
        os=f"{platform.system()} {platform.release().split('-')[0]} {platform.machine()}",
        python=platform.python_version(),
        dshlab=__version__,
        commit=_checkout_commit(),
        load_1min=round(os.getloadavg()[0], 2) if hasattr(os, "getloadavg") else None,
    )


def _cpu_model() -> str:
    if platform.system() == "Linux":  # There `platform.processor()` is empty.
        for line in Path("/proc/cpuinfo").read_text(encoding="utf-8").splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _checkout_commit() -> str | None:
    """The commit of dshlab's own checkout; an installed copy has none."""
    source_root = Path(__file__).parents[2]
    if source_root.name != "lab" or not (source_root.parent / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
    try:
        found = subprocess.run(command, cwd=source_root, capture_output=True, text=True)
    except OSError:
        return None
    return found.stdout.strip() or None

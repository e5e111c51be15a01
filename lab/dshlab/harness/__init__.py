"""The real DeepSeek Harness, run on copies in a private home against a mock model."""

from dshlab.harness.builds.build import Build, install
from dshlab.harness.builds.choosing import build_of, choose_build
from dshlab.harness.builds.releases import RELEASES, Release, release_for_format
from dshlab.harness.channel import OperationFailed
from dshlab.harness.driver import Harness
from dshlab.harness.errors import (
    HarnessError,
    HarnessExited,
    HarnessTimeout,
    HarnessUnavailable,
    LaunchFailed,
    LogRefused,
    StartExited,
    StartFailed,
    StartTimeout,
)
from dshlab.harness.home.private_home import reusing_copies
from dshlab.harness.model.mock import MockModel, ModelRequest
from dshlab.harness.model.wire import Reply, ToolCall
from dshlab.harness.options import Plugin, Setup, bundled_plugin
from dshlab.harness.profiles import find_profile
from dshlab.harness.results import CompactResult, Loaded, TimedMeasurement, TurnResult
from dshlab.harness.walls.journal import WallRefusal
from dshlab.harness.walls.sandbox import can_confine_programs
from dshlab.meter import Measurement

__all__ = [
    "RELEASES",
    "Build",
    "CompactResult",
    "Harness",
    "HarnessError",
    "HarnessExited",
    "HarnessTimeout",
    "HarnessUnavailable",
    "LaunchFailed",
    "Loaded",
    "LogRefused",
    "Measurement",
    "MockModel",
    "ModelRequest",
    "OperationFailed",
    "Plugin",
    "Release",
    "Reply",
    "Setup",
    "StartExited",
    "StartFailed",
    "StartTimeout",
    "TimedMeasurement",
    "ToolCall",
    "TurnResult",
    "WallRefusal",
    "build_of",
    "bundled_plugin",
    "can_confine_programs",
    "choose_build",
    "find_profile",
    "install",
    "release_for_format",
    "reusing_copies",
]

"""Records of the turns, steps and tool calls that `trace` read."""

import msgspec

from dshlab.log.steps import Step, ToolRun
from dshlab.log.turns import Turn
from dshlab.records.store import RecordFile
from dshlab.report.document import Source


class TimeUseSettings(msgspec.Struct, frozen=True):
    source: Source
    unreadable_logs: int


class TracedSession(msgspec.Struct, frozen=True):
    turns: list[Turn]
    steps: list[Step]
    tools: list[ToolRun]


TIME_USE: RecordFile[TimeUseSettings, TracedSession] = RecordFile(
    "time_use", TimeUseSettings, TracedSession
)

"""All that a twin may keep: the harness's own keys, words and numbers, each in its place."""

from dshlab.sharing.shapes.events import AGENT_PRESETS, EVENT, HEADER, REPLACEMENT, TOOL
from dshlab.sharing.shapes.messages import BLOCK

__all__ = ["AGENT_PRESETS", "BLOCK", "EVENT", "HEADER", "REPLACEMENT", "TOOL"]

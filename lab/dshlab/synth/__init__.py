"""Seeded session logs, shaped like real ones, with faults on request."""

from dshlab.synth.generator import Generated, generate
from dshlab.synth.recipe import FAULTS, Recipe

__all__ = ["FAULTS", "Generated", "Recipe", "generate"]

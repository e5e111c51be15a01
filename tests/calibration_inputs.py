"""Histories that several tests of `calibrate` read."""

import numpy as np

import dshlab
from calibration_steps import Case, history
from dshlab.diagnosis.tracing.context import Compaction
from dshlab.log.steps import Step
from dshlab.report.trace import Trace

STEEP = Case(sessions=20, cached_ms=0.04)


def planted(case=STEEP):
    return history(case, np.random.default_rng(0))


def traced(timed):
    """What `trace` would give for these steps."""
    turns, steps, compactions = {}, [], []
    for seq, each in enumerate(timed):
        name = each.session_id
        turns[name] = dshlab.Turn(name, 1, 4, 0, "first", "stepped", 9, None, 0, 0)
        turns[name].context_window = 1_000_000
        step = Step(name, 1, seq, 2 * seq, 0, None, each.model, each.first_token_ms, 4_000)
        step.input_tokens, step.cache_read_tokens = each.uncached_tokens, each.cached_tokens
        steps.append(step)
        if each.compaction_ms:
            compactions.append(Compaction(name, 2 * seq + 1, 1, "done", each.compaction_ms, 0, 0))
    return Trace(list(turns.values()), compactions=compactions, steps=steps)


def compacting_turn(number, outcomes, tokens, session="a", **more):
    tries = len(outcomes.split())
    return dshlab.Turn(
        *(session, number, 4, 10 * number, "warm", "stepped", 40, None, 0, 9),
        context_tokens=tokens,
        context_window=1_000_000,
        compaction_outcomes=outcomes,
        compaction_total_ms=20_000 * tries,
        **more,
    )

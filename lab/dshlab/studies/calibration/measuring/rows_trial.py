"""Asking a copy whether DSH compacts at the threshold that a history advises."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dshlab.engine.failure import Failure, attempt
from dshlab.harness import Setup
from dshlab.harness.builds.choosing import choose_build
from dshlab.harness.home.patch_edits import rows_text
from dshlab.log.turns import Turn
from dshlab.studies.calibration.analysis.context_cost import RETAINED_SHARE
from dshlab.studies.calibration.measuring.engine import ROW_ID, Engine, PatchRows
from dshlab.studies.calibration.measuring.limits import Limits, observe_limits
from dshlab.studies.calibration.measuring.own_setup import mentions
from dshlab.studies.calibration.measuring.proof import earlier_rows, where_to_paste
from dshlab.studies.calibration.measuring.search import RunFailed
from dshlab.studies.calibration.records import RowsTrial

_ROUNDING = 0.02  # Ratios are cut to three digits.
_INSTRUCTION = "Make this change, which applies to every model, then restart DSH."
_KEEP_OWN_ROW = f"If you already have a row `{ROW_ID}`, set only the two ratios in it."


def try_rows(model: str, tokens: int, turns: Sequence[Turn], profile: Path | None) -> RowsTrial:
    """On the stock harness, with the format and window of the latest of the model's `turns`."""

    def untried(why: str) -> RowsTrial:
        return RowsTrial(model, tokens, f"This threshold is untried, so no lines are given: {why}.")

    with_window = (turn for turn in turns if turn.context_window)
    latest = max(with_window, key=lambda turn: turn.start_time_ms or 0, default=None)
    if latest is None or (window := latest.context_window) is None:
        return untried("the logs do not record the model's context window")
    engine = Engine(latest.format, window, None)
    stock = Setup(web=latest.agent_preset is not None)

    def limits_with(rows: PatchRows) -> Limits | Failure:
        setup = replace(stock, patch=(*engine.model_rows(), *rows))
        return attempt(lambda: observe_limits(choose_build(setup, engine.log_format), window))

    if isinstance(now := limits_with(()), Failure):
        return untried(now.reason)
    rows = engine.rows(now.config, tokens, round(RETAINED_SHARE * tokens))
    try:
        rows, seen = earlier_rows(rows, now, limits_with)
    except RunFailed as failure:
        return untried(str(failure))
    if not math.isclose(seen, tokens, rel_tol=_ROUNDING):
        return untried(f"a copy compacted at {seen:,} tokens instead")
    outcome = f"With the lines, a copy of stock DSH began to compact at {seen:,} tokens."
    file, where, paste = where_to_paste(profile, rows)
    may_have_row = profile is None or mentions(profile, ROW_ID)
    instruction = " ".join([_INSTRUCTION, *[_KEEP_OWN_ROW] * may_have_row, where])
    patch = rows_text(rows)
    return RowsTrial(model, tokens, outcome, patch, seen, window, instruction, file, paste)

"""Trying the rows on a copy, which grows through automatic compactions with restarts between."""

import math
from collections.abc import Callable
from pathlib import Path

from msgspec import structs

from dshlab.engine.failure import Failure
from dshlab.harness.home.patch_edits import append_edit, file_for_row, rows_text
from dshlab.harness.profiles import PATCH_NAME
from dshlab.studies.calibration.analysis.context_cost import RETAINED_SHARE
from dshlab.studies.calibration.analysis.stock import PROOF_TURNS, proof_holds
from dshlab.studies.calibration.measuring.engine import ROW_ID, PatchRows
from dshlab.studies.calibration.measuring.limits import Limits
from dshlab.studies.calibration.measuring.runner import Runner
from dshlab.studies.calibration.measuring.search import TIMEOUT_BUDGETS, RunFailed
from dshlab.studies.calibration.measuring.session_index import Ending, read_ending
from dshlab.studies.calibration.measuring.variants import Variant, Variants, summary_tokens
from dshlab.studies.calibration.records import NOT_EARLIER, Proposal, Shape, SweepRun, file_in_home

_JUST_OVER, _JUST_UNDER, _FAR_OVER = 1.02, 0.99, 1.2
_PASTE_WITHOUT_PROFILE = (
    f"Add these lines at the end of `{PATCH_NAME}` in your DSH profile's folder, or in place of "
    "its `[]`:"
)


def where_to_paste(profile: Path | None, rows: PatchRows) -> tuple[str | None, str, str]:
    """The file, named from the DSH home; a sentence; and the rows in that file's style."""
    if profile is None:
        return None, _PASTE_WITHOUT_PROFILE, rows_text(rows)
    edit = append_edit(file_for_row(profile, ROW_ID), rows)
    file = edit.file.relative_to(profile.parents[1]).as_posix()
    return file, edit.instruction(file_in_home(file)), edit.text


def earlier_rows(
    rows: PatchRows, now: Limits, observe: Callable[[PatchRows], Limits | Failure]
) -> tuple[PatchRows, int]:
    """Rows that are seen to compact earlier and to allow the same summary, and their threshold."""
    [row] = rows
    # The limit of a summary may come from a preset or an expression, which the row does not have.
    pinned = {**row, "config": {**row["config"], "maxTokens": now.summary_tokens}}
    for candidate in (rows, (pinned,)):
        seen = observe(candidate)
        if isinstance(seen, Failure):
            raise RunFailed(f"{seen.reason}, so the rows were not checked") from seen.error
        if (seen.threshold_tokens or math.inf) >= (now.threshold_tokens or math.inf):
            break
        if seen.threshold_tokens and now.summary_tokens in (None, seen.summary_tokens):
            return candidate, seen.threshold_tokens
    raise RunFailed(NOT_EARLIER)


class Proof:
    def __init__(
        self,
        runner: Runner,
        variants: Variants,
        rows_for: Callable[[int, int], tuple[PatchRows, int]],
        profile: Path | None,
        budget_ms: float,
    ) -> None:
        self.runs: list[SweepRun] = []  # Of the latest try.
        self._runner, self._variants, self._rows_for = runner, variants, rows_for
        self._profile, self._budget_ms = profile, budget_ms
        self._compact_first = False

    def holds_for(self, largest: Shape) -> bool:
        if self._try(largest):
            return True
        # A plugin that runs before compaction meets the whole context once, whatever the rows say.
        is_far_over = self._variants.whole.shape.context_tokens > _FAR_OVER * largest.context_tokens
        if len(self.runs) == 1 and is_far_over and not self._compact_first:
            self._compact_first = True
            return self._try(largest)
        return False

    def _try(self, largest: Shape) -> bool:
        conversation = largest.surface_tokens - self._variants.whole.fixed_surface_tokens
        retained, summary = round(RETAINED_SHARE * conversation), summary_tokens(conversation)
        rows, threshold = self._rows_for(largest.context_tokens, retained)
        kept_tokens = largest.surface_tokens - conversation + retained + summary
        proposal = self._proposal(rows, threshold, largest, kept_tokens)
        self._runner.save(proposal)

        largest = structs.replace(largest, context_tokens=int(_JUST_UNDER * threshold))
        last_cycle_seq = self._variants.length_seq(conversation - retained - summary, largest.nodes)
        last_compaction_seq = largest.seq - last_cycle_seq
        ending = self._variants.start_for(last_compaction_seq - last_cycle_seq // 2)
        self.runs = []
        for number in range(PROOF_TURNS):
            run, log = self._runner.turn_under(
                rows,
                self._grown(number, ending, largest, threshold, last_compaction_seq),
                TIMEOUT_BUDGETS["warn"] * self._budget_ms / 1000,
                summary_tokens=summary,
                compact_first=self._compact_first and number == 0,
            )
            self.runs.append(run)
            if log is None or not run.is_within(self._budget_ms):
                return False
            ending = read_ending(log)
        return proof_holds(proposal, self.runs, self._budget_ms)

    def _grown(
        self, number: int, ending: Ending, largest: Shape, threshold: int, last_compaction_seq: int
    ) -> Variant:
        """Three turns that pass the threshold, then one at the planned seq just under it."""
        variants, over = self._variants, int(_JUST_OVER * threshold)
        turns_left = PROOF_TURNS - 1 - number
        if ending is variants.whole and ending.shape.context_tokens >= threshold:
            return variants.present()
        if turns_left == 0:
            under = largest.context_tokens
            return variants.topped_up(ending, largest, under, within_seq=largest.seq, pad=True)
        if turns_left == 1:
            return variants.refilled(ending, last_compaction_seq, largest, over)
        seq = ending.shape.seq + (last_compaction_seq - ending.shape.seq) // (turns_left + 1)
        return variants.topped_up(ending, largest, over, within_seq=seq, pad=False)

    def _proposal(self, rows: PatchRows, threshold: int, largest: Shape, kept: int) -> Proposal:
        file, instruction, paste = where_to_paste(self._profile, rows)
        then = "restart DSH and run `/compact` once in this session" * self._compact_first
        instruction = f"Make this change, then {then or 'restart DSH'}. {instruction}"
        return Proposal(threshold, largest, kept, rows_text(rows), file, instruction, paste)

"""Compactions that free nothing, and how many turns to keep to get out of a full context.

This needs the token meter, and so a second reading. Only a log that shows signs gets one.
"""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dshlab.diagnosis.examination import Diagnosis
from dshlab.diagnosis.findings import Finding, finding
from dshlab.log.errors import LogError
from dshlab.log.events import OVERFLOW_CODE
from dshlab.log.reader import LogReader
from dshlab.log.turns import FUTILE_IN_A_ROW, is_futile
from dshlab.text import rough_duration

if TYPE_CHECKING:
    from dshlab.diagnosis.tracing.context import Compaction, ContextTracer

_KEPT_SHARE = 0.25
_FULL_SHARE = 0.7  # Of the window. DSH compacts a little above this.


class FullContext:
    def __init__(self, diagnosis: Diagnosis, log: Path) -> None:
        self._diagnosis, self._log = diagnosis, log

    @cached_property
    def _tracer(self) -> "ContextTracer | None":
        from dshlab.diagnosis.tracing.context import ContextTracer  # Slow to import.
        from dshlab.meter.attachments import home_of

        with suppress(LogError):
            reader = LogReader(self._log)
            tracer = ContextTracer(reader.header, home_of(self._log))
            reader.fold(tracer.feed)
            return tracer
        return None

    def futile_compactions(self) -> list[Finding]:
        if not (self._diagnosis.compacts_often and self._tracer):
            return []
        run: list[Compaction] = []
        for each in self._tracer.compactions:
            if is_futile(each.tokens_removed, each.context_tokens) and each.outcome == "done":
                run.append(each)
            elif each.outcome == "done":
                run = []
        if len(run) < FUTILE_IN_A_ROW:
            return []
        spent = rough_duration(sum(each.duration_ms or 0 for each in run) / 1000)
        message = (
            f"The last {len(run):,} compactions that succeeded freed almost nothing: at most "
            f"{max(each.tokens_removed or 0 for each in run):,} tokens each, of a context of "
            f"{run[-1].context_tokens:,}. Together they took {spent}."
        )
        found = finding("futile-compaction", run[0].seq, message)
        found.count = len(run)
        return [found]

    def turns_to_keep(self, found: Finding) -> int | None:
        """None unless a smaller context is the way out of what was found."""
        if not (self._may_help(found) and (tracer := self._tracer) and (now := tracer.measure())):
            return None
        window = tracer.window or now.total_tokens
        is_relieved = any(  # Since the last turn. Only `--keep-turns` compacts in no time.
            each.seq > tracer.turn_end_seq
            and each.outcome == "done"
            and not (found.code == "futile-compaction" and each.duration_ms)
            for each in tracer.compactions[-1:]
        )
        is_full = found.code != "failing-compaction" or (
            tracer.has_overflowed or now.total_tokens >= _FULL_SHARE * window
        )
        if is_relieved or not is_full:
            return None
        # The model's real limit may be far below its window, so the present size bounds it too.
        room = _KEPT_SHARE * now.surface_tokens * min(1, window / max(1, now.total_tokens))
        nodes, kept = sorted(tracer.nodes()), 0
        for turn in reversed(self._diagnosis.turns):
            is_seen = turn.outcome == "stepped" and bool(nodes) and nodes[-1][0] > turn.seq
            while nodes and nodes[-1][0] > turn.seq:
                room -= nodes.pop()[1]
            if room < 0:
                break
            kept += is_seen  # `--keep-turns` counts no others.
        return kept

    def _may_help(self, found: Finding) -> bool:
        if not (turns := self._diagnosis.turns):
            return False
        if found.code == "stalled-turn":
            return found.seq == turns[-1].seq and turns[-1].compacting
        is_overflow = found.code == "failing-turns" and found.error_code == OVERFLOW_CODE
        return is_overflow or found.code in ("failing-compaction", "futile-compaction")

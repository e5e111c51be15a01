"""Turns and compactions that keep failing, up to the end of the log."""

from collections import Counter

from dshlab.diagnosis.findings import Finding, finding, safe_error_code
from dshlab.diagnosis.poison import is_rejection
from dshlab.log import events
from dshlab.log.decoding import decode_raw
from dshlab.text import rough_duration

# One or two failures in a row are common, and mostly the network's.
_IN_A_ROW = 3
_UNPROCESSABLE = 422  # An HTTP status.
_REQUEST_REFUSED = "The model's API refuses something that the session holds, so a retry fails too."
_MEANINGS = {
    "INVALID_REQUEST": _REQUEST_REFUSED,
    events.OVERFLOW_CODE: "The session is too long for the model.",
}
_MENDED_CAUSES = ("rejected-message", "missing-attachment", "lone-surrogate")


def is_shape_refusal(error: events.TurnError | None) -> bool:
    """Whether a request was refused for what it holds, and not for its size."""
    if error is None or error.code == events.OVERFLOW_CODE:
        return False
    return is_rejection(error) or error.status == _UNPROCESSABLE


class Streaks:
    def __init__(self) -> None:
        self._turns: list[events.TurnEnd] = []
        self._compactions: list[events.CompactionEnd] = []
        self.end_before_streak = -1  # The seq at which the turn before the failed ones ended.

    def feed(self, rows: list[events.Row]) -> None:
        for row in rows:
            if type(row) is events.TurnEnd:
                # A turn that was cancelled or killed says nothing either way.
                if row.data.reason.kind == "error":
                    self._turns.append(row)
                elif row.data.reason.kind in ("completed", "max-tokens") or not self._turns:
                    self._turns.clear()
                    self.end_before_streak = row.seq
            elif type(row) is events.CompactionEnd:
                data = decode_raw(row.data)
                if isinstance(data, dict) and "error" in data:
                    self._compactions.append(row)
                else:
                    self._compactions.clear()

    @property
    def last_error(self) -> events.TurnError | None:
        """None unless turns are failing."""
        return self._turns[-1].data.reason.error if self._turns else None

    def began_with_any(self, seqs: list[int]) -> bool:
        """Whether one of these events is in the first of the failed turns."""
        ends = self._turns
        return bool(ends) and any(self.end_before_streak < seq < ends[0].seq for seq in seqs)

    def failing_turns(self, others: list[Finding], *, is_repaired: bool) -> list[Finding]:
        """It `is_repaired` if the first failed turn has a result that stands in for a lost one."""
        ends = self._turns[is_repaired:]
        if len(ends) < _IN_A_ROW:
            return []
        errors = [end.data.reason.error for end in ends]
        codes = Counter(safe_error_code(error and error.code) for error in errors)
        code, times = codes.most_common(1)[0]
        how = f" with the error code {code}" if code else " with no error code"
        share = "" if times == len(ends) else f", {times:,} of them"
        message = (
            f"The last {len(ends):,} turns all failed{share}{how}. {_MEANINGS.get(code or '', '')}"
        )
        found = finding("failing-turns", ends[0].seq, message.strip())
        found.count, found.error_code = len(ends), code
        cause = next((each for each in others if each.code in _MENDED_CAUSES), None)
        if cause and code != events.OVERFLOW_CODE:
            found.message += (
                f" The likely cause is the {cause.code} at seq {cause.seq}, which "
                "`dshlab repair` mends."
            )
        elif is_repaired and code == "INVALID_REQUEST":
            found.severity = "note"
            found.message = (
                f"The last {len(ends):,} turns failed with {code}, after a tool call lost its "
                "result. The log has that result now, so the next turn should work."
            )
        elif code == "INVALID_REQUEST":
            found.message += " After a repair, this stays until a turn completes."
        return [found]

    def failing_compaction(self) -> list[Finding]:
        ends = self._compactions
        if len(ends) < _IN_A_ROW:
            return []
        span = rough_duration((ends[-1].time - ends[0].time) / 1000)
        message = (
            f"The last {len(ends):,} compactions all failed, over {span}. The context "
            "keeps growing, and each attempt makes a turn wait. One known cause is a compaction "
            "threshold too close to the model's real context window."
        )
        found = finding("failing-compaction", ends[0].seq, message)
        found.count = len(ends)
        return [found]

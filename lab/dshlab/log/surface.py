"""The surface: the ordered list of events that the model sees."""

from dshlab.log.errors import EventError
from dshlab.log.events import Replace


def replaced_slice(seqs: list[int], replace: Replace, seq: int) -> slice:
    """Where a replacement goes. The range is positional: `seqs` is unsorted after a compaction."""
    first = replace.start if replace.start_seq is None else replace.start_seq
    last = replace.end if replace.end_seq is None else replace.end_seq
    try:
        start = seqs.index(first)  # type: ignore[arg-type]
        return slice(start, seqs.index(last, start) + 1)  # type: ignore[arg-type]
    except ValueError:
        raise EventError(
            seq, f"replaces seqs {first} to {last}, which are not a range of the surface"
        ) from None

"""Compactions that claim to hide far more tokens than they do."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from dshlab.diagnosis.findings import Finding, finding
from dshlab.log import events
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import LogError
from dshlab.log.reader import LogReader

_FAR_ABOVE = 1.5
# Pricing reads the log again. A long one is spared that, unless a claim is unusually large.
_LONG_LOG_ROWS = 20_000
_USUAL_TOKENS_A_NODE = 2_000
_LARGEST_USUAL_NODE_TOKENS = 20_000


def overcounts(log: LogReader, claims: Sequence[tuple[int, object]]) -> list[Finding]:
    """Each claim is a compaction's number of hidden nodes, and its `shadowedTokenCount`."""
    is_long = log.row_count > _LONG_LOG_ROWS
    if not any(
        not is_long or tokens > nodes * _USUAL_TOKENS_A_NODE + _LARGEST_USUAL_NODE_TOKENS
        for nodes, tokens in claims
        if isinstance(tokens, int)
    ):
        return []
    from dshlab.meter import TokenMeter  # Most scans start faster without it.
    from dshlab.meter.pricing import FEE

    meter, found = TokenMeter(log.header.version), []

    def check(row: Any) -> None:
        with suppress(LookupError, TypeError):  # Other rules report a wrong range.
            data = decode_raw(row.data)
            claimed, ends = data["shadowedTokenCount"], data["shadowedRange"]
            prices = meter.estimates(ends["start"], ends["end"])
            # A migration keeps the claim, and takes one fee off each tool result.
            if prices and claimed > _FAR_ABOVE * sum(prices) + FEE * len(prices):
                message = (
                    f"One {row.type!r} event says in `data.shadowedTokenCount` that it hid "
                    f"{claimed:,} tokens, but it hid {sum(prices):,}. DSH's count of the context "
                    "is then too low. If it falls below zero, 0.1.2rc1 cannot show it."
                )
                found.append(finding("bad-field", row.seq, message))
                found[-1].event_type = row.type

    watchers = {events.kind_of(f"compaction/{name}"): check for name in ("summary", "prune")}
    with suppress(LogError):  # What stops the meter has a finding of its own.
        LogReader(log.path).fold(lambda rows: meter.fold(rows, watchers))
    if len(found) > 1:
        found[0].count = len(found)
        found[0].message += f" The log has {len(found):,} such events."
    return found[:1]

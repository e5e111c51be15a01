"""Compactions after a poisoned step: a result must be hidden exactly when its call is."""

from array import array
from bisect import bisect_left
from typing import Any, NamedTuple

import msgspec

from dshlab.log import events
from dshlab.log.decoding import decode_raw
from dshlab.log.errors import EventError
from dshlab.log.events import SURFACE_KINDS, Replace, Row
from dshlab.log.formats import Format
from dshlab.log.surface import replaced_slice
from dshlab.repair.renumbering import Event
from dshlab.repair.seq_map import SeqMap

_PRUNE = events.kind_of("compaction/prune")
_WATCHED = SURFACE_KINDS | {_PRUNE, events.CompactionSummary}


class _Span(NamedTuple):
    """A replacement, or the summary or prune event that announces one."""

    seq: int
    kind: type[Row]
    ends: Replace


class SurfaceHistory:
    def __init__(self) -> None:
        self._appended = array("q")
        self._spans: list[_Span] = []

    def feed(self, rows: list[Row]) -> None:
        row: Any
        for row in rows:
            if (kind := type(row)) not in _WATCHED:
                continue
            if kind not in SURFACE_KINDS:
                self._spans.append(_Span(row.seq, kind, _shadowed_range(row.data)))
            elif row.surface_op == "append":
                self._appended.append(row.seq)
            else:
                self._spans.append(_Span(row.seq, kind, row.surface_op))

    def changed_slices(self, seq_map: SeqMap, owners: dict[int, int]) -> dict[int, list[int]]:
        """By old seq, the events whose slice changes, with the nodes that it now has.

        `owners` leads from each placed result to the message that announced its call. The
        surface is replayed twice, as it was and as it will be. Nodes go by their new seqs.
        """
        if not owners or not self._spans or seq_map.new_seq(self._spans[-1].seq) < min(owners):
            return {}
        owners = dict(owners)
        new_appended = sorted({*map(seq_map.new_seq, self._appended), *owners})
        old: list[int] = []  # In old seqs, as the spans name them.
        new: list[int] = []
        old_count = new_count = 0
        changed = {}
        for span in self._spans:
            seq = seq_map.new_seq(span.seq)
            old += self._appended[old_count : (old_count := bisect_left(self._appended, span.seq))]
            new += new_appended[new_count : (new_count := bisect_left(new_appended, seq))]
            old_slice = replaced_slice(old, span.ends, span.seq)
            nodes = [*map(seq_map.new_seq, old[old_slice])]
            new_slice = _slice_holding(new, nodes, owners, span)
            if new[new_slice] != nodes:
                changed[span.seq] = new[new_slice]
            if span.kind is events.ToolResult and nodes[0] in owners:
                owners[seq] = owners.pop(nodes[0])
            if span.kind in SURFACE_KINDS:
                old[old_slice], new[new_slice] = [span.seq], [seq]
        return changed


def set_slice(event: Event, nodes: list[int], log_format: Format) -> None:
    if "surfaceOp" in event:
        event["surfaceOp"] |= zip(log_format.replace_keys, (nodes[0], nodes[-1]), strict=True)
        shadowed = set(nodes)
        others = [seq for seq in event.get("sourceEventSeqs", ()) if seq not in shadowed]
        event["sourceEventSeqs"] = others + nodes
    else:
        event["data"]["shadowedRange"] |= {"start": nodes[0], "end": nodes[-1]}
        event["data"]["shadowedSeqs"] = nodes


def _slice_holding(new: list[int], nodes: list[int], owners: dict[int, int], span: _Span) -> slice:
    wanted = nodes
    if span.kind not in (_PRUNE, events.ToolResult):  # A prune only shortens one result.
        hidden = set(nodes)
        wanted = [node for node in nodes if node not in owners]
        wanted += [result for result, message in owners.items() if message in hidden]
    if wanted and wanted[0] in new:
        start = new.index(wanted[0])
        keeps_calls = span.kind is events.AssistantMessage and wanted != nodes
        if set(new[start : start + len(wanted)]) == set(wanted) and not keeps_calls:
            return slice(start, start + len(wanted))
    raise EventError(span.seq, "replaces a part of a poisoned step, and no result fits with that")


def _shadowed_range(data: msgspec.Raw) -> Replace:
    try:
        return msgspec.convert(decode_raw(data)["shadowedRange"], Replace)
    except (ValueError, msgspec.MsgspecError, LookupError, TypeError, RecursionError):
        return Replace()  # No range of any surface.

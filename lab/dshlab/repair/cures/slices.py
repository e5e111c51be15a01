"""Compactions after a poisoned step: a result must be hidden exactly when its call is."""

from array import array
from bisect import bisect_left
from itertools import islice
from typing import Any, NamedTuple

from dshlab.diagnosis.rules import SURFACE_TYPES
from dshlab.log.errors import EventError
from dshlab.log.events import Replace
from dshlab.log.formats import Format
from dshlab.log.rewriter import Event
from dshlab.log.surface import Surface
from dshlab.repair.seq_map import SeqMap

_ANNOUNCING = ("compaction/prune", "compaction/summary")
_WATCHED = SURFACE_TYPES.union(_ANNOUNCING)


class _Span(NamedTuple):
    """A replacement, or the summary or prune event that announces one."""

    seq: int
    type: str
    ends: Any


class SurfaceHistory:
    def __init__(self) -> None:
        self._appended = array("q")
        self._spans: list[_Span] = []

    def feed(self, rows: list[Any]) -> None:
        for row in [row for row in rows if row.type in _WATCHED]:
            if row.type in _ANNOUNCING:
                ends = getattr(row.data, "shadowed_range", None)
                self._spans.append(_Span(row.seq, row.type, ends))
            elif row.surface_op == "append":
                self._appended.append(row.seq)
            else:
                self._spans.append(_Span(row.seq, row.type, row.surface_op))

    def changed_slices(self, seq_map: SeqMap, owners: dict[int, int]) -> dict[int, list[int]]:
        """By old seq, the events whose slice changes, with the nodes that it now has.

        `owners` leads from each placed result to the message that announced its call. The
        surface is replayed twice, as it was and as it will be. Nodes go by their new seqs.
        """
        last_seq = seq_map.new_seq(self._spans[-1].seq) if self._spans else 0
        if not owners or last_seq < min(owners):
            return {}
        owners = {result: message for result, message in owners.items() if message < last_seq}
        placed = sorted(owners)
        old = Surface()  # In old seqs, as the spans name them.
        new = _NewSurface(owners)
        old_count = placed_count = 0
        changed = {}
        for span in self._spans:
            seq = seq_map.new_seq(span.seq)
            added = self._appended[old_count : (old_count := bisect_left(self._appended, span.seq))]
            for node in added:
                old.append(node)
            staying = (seq_map.new_seq(node) for node in added if node not in seq_map.moved)
            results = placed[placed_count : (placed_count := bisect_left(placed, seq))]
            new.extend(sorted([*staying, *results]))
            ends = Replace(*(getattr(span.ends, key, None) for key in Replace.__struct_fields__))
            if span.type in SURFACE_TYPES:
                old_nodes = old.replace(ends, span.seq)
            else:
                old_nodes = list(old.span(ends.start, ends.end))
            nodes = [*map(seq_map.new_seq, old_nodes)]
            if (new_nodes := new.slice_holding(nodes, span)) != nodes:
                changed[span.seq] = new_nodes
            if span.type in SURFACE_TYPES:
                new.replace(new_nodes, seq, is_prune=span.type == "tool/result")
            if not (new.unhidden_results or seq_map.moved):  # The two are the same from here on.
                break
        return changed


class _NewSurface:
    def __init__(self, owners: dict[int, int]) -> None:
        self._surface = Surface()
        self._last: int | None = None
        self._owners = dict(owners)
        self.unhidden_results = set(owners)
        self._results: dict[int, set[int]] = {}  # By the message that announced their calls.
        for result, message in owners.items():
            self._results.setdefault(message, set()).add(result)

    def extend(self, nodes: list[int]) -> None:
        for node in nodes:
            self._surface.append(node)
            self._last = node

    def replace(self, nodes: list[int], seq: int, *, is_prune: bool) -> None:
        self._surface.replace(Replace(nodes[0], nodes[-1]), seq)
        self._last = seq if nodes[-1] == self._last else self._last
        self.unhidden_results.difference_update(nodes)
        if is_prune and nodes[0] in self._owners:
            self.unhidden_results.add(seq)
            self._owners[seq] = message = self._owners.pop(nodes[0])
            self._results[message] ^= {nodes[0], seq}

    def slice_holding(self, nodes: list[int], span: _Span) -> list[int]:
        wanted = nodes  # A prune only shortens one result.
        if span.type not in ("compaction/prune", "tool/result"):
            wanted = [node for node in nodes if node not in self._owners]
            wanted += [result for node in nodes for result in self._results.get(node, ())]
        found = (
            list(islice(self._surface.span(wanted[0], self._last), len(wanted))) if wanted else []
        )
        if not found or set(found) != set(wanted):
            raise EventError(
                span.seq, "replaces a part of a poisoned step, and no result fits that"
            )
        return found


def set_slice(event: Event, nodes: list[int], log_format: Format) -> None:
    """A compaction's `shadowedTokenCount` stays as it was."""
    if "surfaceOp" in event:
        event["surfaceOp"] |= zip(log_format.replace_keys, (nodes[0], nodes[-1]), strict=True)
        shadowed = set(nodes)
        others = [seq for seq in event.get("sourceEventSeqs", ()) if seq not in shadowed]
        event["sourceEventSeqs"] = others + nodes
    else:
        event["data"]["shadowedRange"] |= {"start": nodes[0], "end": nodes[-1]}
        event["data"]["shadowedSeqs"] = nodes

"""The surface, and the events that name other events by their seqs."""

from collections.abc import Callable
from itertools import islice, repeat
from typing import Any

import msgspec

from dshlab.diagnosis.refusals import Refusals
from dshlab.diagnosis.shapes import plain, same
from dshlab.log.errors import EventError
from dshlab.log.surface import Surface


class References:
    def __init__(self, refusals: Refusals, version: int, is_chunk: Callable[[int], bool]) -> None:
        self.surface = Surface()
        self.surface_is_known = True
        self.system_head: int | None = None
        self.prompt_seqs: set[int] = set()  # Of every `user/message`, whoever wrote it.
        self.human_seqs: set[int] = set()
        self.claims: list[tuple[int, object]] = []  # Nodes and tokens that each compaction hid.
        self._refusals = refusals
        self._version = version
        self._is_chunk = is_chunk
        self._results: dict[int, Any] = {}  # Those on the surface, less their content.
        self._announced: tuple[int, object, object] | None = None  # A seq, and the range it names.
        self._command_seqs: set[int] = set()
        self._command_ids: set[str] = set()
        self._tools_by_header: dict[int, list[object]] = {}

    def citation(self, row: Any) -> list[int] | None:
        """The seqs that a surface event cites, if they are sound."""
        if row.source_event_seqs is None:
            return []
        if (seqs := _expanded(row.source_event_seqs, row.seq)) is None:
            self._refusals.add("malformed-citation", row)
            return None
        may_be_empty = row.type == "assistant/message"
        is_sound = max(seqs, default=-1) < row.seq and len(set(seqs)) == len(seqs)
        if not (is_sound and (seqs or may_be_empty)):
            self._refusals.add("bad-citation", row)
            return None
        if self._version < 2 and not may_be_empty and any(map(self._is_chunk, seqs)):
            self._refusals.add("cites-chunk", row)
        return seqs

    def replace(self, row: Any) -> None:
        cited = self.citation(row)
        try:
            removed = self.surface.replace(row.surface_op, row.seq)
        except EventError:
            if self.surface_is_known:
                self._refusals.add("not-on-surface", row)
            self.surface_is_known = False
            return
        if cited is not None and not set(cited).issuperset(removed):
            self._refusals.add("uncited-node", row)
        announced = self._announced
        if announced and announced[0] == row.seq - 1 and announced[1:] != (removed[0], removed[-1]):
            self._refusals.add("other-range", row)
        if removed[0] == self.system_head:
            self.system_head = row.seq
            if row.type != "system/message" or len(removed) > 1:
                self._refusals.add("replaces-system", row)
        originals = list(map(self._results.pop, removed, repeat(None)))
        if row.type == "tool/result" and not same(originals, [self.keep_result(row)]):
            self._refusals.add("result-rewritten", row)

    def keep_result(self, row: Any) -> Any:
        """A prune may change only a result's content, so the rest is kept to compare."""
        data = self._results[row.seq] = row.data
        (data.message if self._version >= 4 else data.message.content[0]).content = None
        if type(data.meta) is msgspec.Raw:  # It is a view, which would keep its whole line alive.
            data.meta = data.meta.copy()
        return data

    def shadow(self, row: Any) -> None:
        """A compaction's summary or a prune, which announces the replacement after it."""
        first, last = row.data.shadowed_range.start, row.data.shadowed_range.end
        self._announced = row.seq, first, last
        seqs = row.data.shadowed_seqs
        self.claims.append((len(seqs), row.data.shadowed_token_count))
        span = list(islice(self.surface.span(first, last), len(seqs) + 1))
        if self.surface_is_known and (not span or span != seqs or span[0] == self.system_head):
            self._refusals.add("shadowed-seqs", row)

    def title(self, row: Any) -> None:
        seqs = row.data.message_seqs
        by_user = row.type == "session/title" and row.data.source.kind == "user"
        if by_user == bool(seqs) or len(self.human_seqs.intersection(seqs)) != len(seqs):
            if seqs:  # Another kind of source may stand for a person too.
                is_new = not by_user and set(seqs) <= self.prompt_seqs and len(seqs) == len({*seqs})
            else:
                is_new = row.data.source.kind not in ("fallback", "provider")
            self._refusals.add("title-source", row, is_unfamiliar=is_new)

    def command(self, row: Any) -> None:
        data, is_start = row.data, row.type == "command/run"
        self._command_seqs.add(row.seq)
        if is_start == (data.command_id in self._command_ids):
            self._refusals.add("command-order", row)
        self._command_ids.add(data.command_id)
        if not is_start and (source := data.source_event_seq) is not None:
            is_wrong = source >= row.seq or source in self._command_seqs or self._is_chunk(source)
            if is_wrong or data.kind != "success":
                is_new = not is_wrong and data.kind not in ("error", None)
                self._refusals.add("command-source", row, is_unfamiliar=is_new)

    def note_tools(self, row: Any) -> None:
        tools = row.data.header.tools
        names = [getattr(tool, "name", None) for tool in tools] if type(tools) is list else []
        self._tools_by_header[row.seq] = names

    def added_tools(self, row: Any) -> None:
        if row.data.header_seq is None:
            return
        defined = self._tools_by_header.get(row.data.header_seq, [])
        for block in row.data.message.content:
            is_addition = getattr(block, "type", None) == "tool-addition"
            if is_addition and defined.count(block.tool_name) != 1:
                self._refusals.add("unknown-tool", row)


def _expanded(cited: object, own_seq: int) -> list[int] | None:
    """None unless it is a list of seqs, which must ascend if a pair is among them."""
    try:
        entries = msgspec.convert(
            plain(cited) if type(cited) is msgspec.Raw else cited, list[int | tuple[int, int]]
        )
    except msgspec.ValidationError:
        return None
    seqs: Any = entries
    if tuple in set(map(type, entries)):
        seqs = []
        for entry in entries:
            first, last = (entry, entry) if isinstance(entry, int) else entry
            if not (seqs[-1] if seqs else -1) < first <= last < first + own_seq - len(seqs):
                return None
            seqs += range(first, last + 1)
    return seqs if min(seqs, default=0) >= 0 else None

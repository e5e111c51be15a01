"""The order of events beside the conversation: compactions, retries, the queue of prompts."""

from typing import Any

from msgspec.structs import replace

from dshlab.diagnosis.refusals import Refusal, Refusals, releases_in
from dshlab.diagnosis.rules.order import migrations
from dshlab.diagnosis.shapes import same
from dshlab.log.header import Header


class Compactions:
    def __init__(self, refusals: Refusals, version: int) -> None:
        self.open: Any = None  # Its `compaction/start`.
        self._refusals = refusals
        self._fills_in_ids = version == 0
        self._is_summarized = False
        self._crossing: Any = None

    def start(self, row: Any, turn: int | None) -> None:
        if self.open or _turn_of(row) != turn:
            self._refusals.add("compaction-order", row)
        self.settle()
        self.open, self._is_summarized = row, False

    def summary(self, row: Any, turn: int | None) -> None:
        if not self._owns(row.data) or _turn_of(self.open) != turn or self._is_summarized:
            self._refusals.add("compaction-order", row)
        self._is_summarized = True

    def checkpoint(self, row: Any) -> None:
        if not self._owns(row.data.source):
            self._refusals.add("compaction-order", row)

    def end(self, row: Any, turn: int | None) -> None:
        has_outcome = self._is_summarized or row.data.error is not None
        if not (
            self._owns(row.data) and has_outcome and _turn_of(self.open) == _turn_of(row) == turn
        ):
            self._refusals.add("compaction-order", row)
        self.settle()

    def cross(self, turn_boundary: Any) -> None:
        """A fault, unless the compaction's process died: a reload then comes before its end."""
        self._crossing = self._crossing or turn_boundary

    def abandon(self) -> None:
        self.open = self._crossing = None

    def settle(self) -> None:
        if self._crossing:
            self._refusals.add("turn-in-compaction", self._crossing)
        self.abandon()

    def _owns(self, part: Any) -> bool:
        if not self.open:
            return False
        start = self.open.data
        is_implied = self._fills_in_ids and part.compaction_id is None
        has_id = is_implied or part.compaction_id == start.compaction_id
        return bool(has_id and part.source_command_id == start.source_command_id)


def _turn_of(row: Any) -> int | None:
    return row.data.turn if type(row.data.turn) is int else None


class Retries:
    def __init__(self, refusals: Refusals) -> None:
        self.provider: object = None  # Of the latest request header.
        self._refusals = refusals
        self._chains: dict[tuple[object, ...], tuple[object, int]] = {}  # The id and last attempt.
        self._unstarted: dict[tuple[object, int], tuple[int, int]] = {}
        self._ids: set[object] = set()

    def schedule(self, row: Any, turn: int | None, step: int) -> None:
        data = row.data
        chain = data.turn, data.step, data.provider, repr(data.policy_key)
        retry_id, attempts = self._chains.get(chain, (None, 0))
        own_id = data.retry_id or retry_id or row.seq  # Old v0 logs have none.
        keeps_id = own_id == retry_id if attempts else own_id not in self._ids
        if not keeps_id or (*chain[:3], data.retry) != (turn, step, self.provider, attempts + 1):
            self._refusals.add("retry-order", row)
        self._chains[chain] = own_id, data.retry
        self._unstarted[own_id, data.retry] = data.turn, data.step
        self._ids.add(own_id)

    def start(self, row: Any) -> None:
        data = row.data
        if self._unstarted.pop((data.retry_id, data.retry), None) != (data.turn, data.step):
            self._refusals.add("retry-order", row)


class Dispatches:
    """Tool calls made by a program that the model wrote."""

    def __init__(self, refusals: Refusals) -> None:
        self._refusals = refusals
        self._roots: dict[str, str] = {}
        self._running: dict[str, Any] = {}

    def feed(self, row: Any) -> None:
        data = row.data
        root, parent, own = data.root_call_id, data.parent_call_id, data.sub_call_id
        fields = [root, parent, data.name, data.arguments]
        if row.type.endswith("-start"):
            fits = own not in self._roots
            self._roots[own], self._running[own] = root, fields
        else:
            fits = same(self._running.pop(own, None), fields)
        if not fits or root not in (parent, self._roots.get(parent)):
            self._refusals.add("dispatch-differs", row)


class Inbox:
    """Every release replays the queue of prompts when it opens a session."""

    def __init__(self, refusals: Refusals, header: Header) -> None:
        self.last_prompt_seq = -2
        self._refusals = refusals
        self._cut = header.seed_length if header.version == 0 else 0
        self._whole = _Queues()
        # 0.1.2rc1 replays only what a fork did not copy.
        self._own = _Queues() if self._cut else None

    def splice(self, row: Any) -> None:
        data = row.data
        if data.inserted and data.target == "next-turn":
            self.last_prompt_seq = row.seq
        if self._own is None:
            if not self._whole.splice(data):
                self._refusals.add("inbox-order", row)
            return
        releases = () if self._whole.splice(data) else releases_in(migrations, 0)
        if row.seq >= self._cut and not self._own.splice(data):
            releases = (*releases_in(lambda version, reader: version == reader, 0), *releases)
        if releases:
            self._refusals.append(
                Refusal("event-order", row.seq, row.type, releases, (), "inbox-order")
            )

    def as_applied(self, faults: list[Refusal]) -> list[Refusal]:
        """Faults in the data of a splice, less the release that skips a copied one."""
        return [
            replace(fault, releases=releases_in(migrations, 0))
            if (fault.seq or 0) < self._cut and fault.path[0] == "data" and fault.path[1:]
            else fault
            for fault in faults
        ]


class _Queues:
    def __init__(self) -> None:
        self._queues: dict[str, list[object]] = {"next-turn": [], "next-step": []}
        self._pending: set[object] = set()

    def splice(self, data: Any) -> bool:
        queue, end = self._queues[data.target], data.start + (data.removed_count or 0)
        self._pending.difference_update(queue[data.start : end])
        if not data.inserted:
            fits: bool = end <= len(queue)
            del queue[data.start : end]
            return fits
        ids = [str(getattr(message, "id", None)) for message in data.inserted]
        fits = end <= len(queue) and len(set(ids) - self._pending) == len(ids)
        queue[data.start : end] = ids
        self._pending.update(ids)
        return fits


class Lineage:
    """What must agree with the header: a fork's cut, and the markers that name a session."""

    def __init__(self, refusals: Refusals, header: Header) -> None:
        self._refusals = refusals
        self._header = header
        self._marker_seq: int | None = None
        self._foreign_deliveries: list[Any] = []
        self._children: set[str] = set()
        self._repeated_children: list[Any] = []

    def end_seed(self, row: Any) -> None:
        if row.data.inherited is True:
            self._marker_seq = row.seq
            # No release looks at the list of subagents that a fork copied.
            self._children, self._repeated_children = set(), []
            self._refusals[:] = [
                each
                for each in self._refusals
                if each.event_type != "subagent/catalog"
                or each.path[0] != "data"
                or not each.path[1:]
            ]

    def child(self, row: Any) -> None:
        if row.data.child_id in self._children:
            self._repeated_children.append(row)
        self._children.add(row.data.child_id)

    def delivery(self, row: Any) -> None:
        data, version = row.data, self._header.version
        claimed = data.session_format_version or 0
        if claimed == version and data.session_id != self._header.id:
            self._foreign_deliveries.append(row)
        if data.through_seq >= row.seq if claimed == version else max(version, 2) < claimed <= 4:
            self._refusals.add("wrong-delivery", row)

    def finish(self, event_count: int | None) -> None:
        """The count is None if the log could not be read to its end."""
        header = self._header
        cut = header.seed_length if header.format.cut_in_header else self._marker_seq or 0
        for row in self._repeated_children:
            # A later version of the entry may only give a name to a child that is listed.
            self._refusals.add(
                "child-repeated", row, is_unfamiliar=row.data.version not in (0, 1, 2)
            )
        if event_count is None:
            return
        for row in self._foreign_deliveries:
            if header.parent_session is None or row.seq >= cut:
                # From 0.2.2, the header of an ordinary fork does not name its parent.
                self._refusals.add("wrong-delivery", row, is_unfamiliar=row.seq < cut)
        lacks_cut = header.is_seeded != (self._marker_seq is not None)
        if cut > event_count if header.format.cut_in_header else lacks_cut:
            self._refusals.add_at("fork-cut", None, "session")

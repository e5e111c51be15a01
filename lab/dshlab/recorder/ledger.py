"""Cuts a window into slices, and decides for each who held the turn and who is to answer for it."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple

from dshlab.recorder.timeline import Frame, Site, Timeline
from dshlab.recorder.trace import PluginInfo

IDLE, COLLECTOR = "(idle)", "(garbage collector)"
LOADING = {"import": "its import", "apply": "its `apply`"}  # By the label of a site.
THEIRS = ("model", "tool", "user")  # The labels of time that is charged to nobody.
SERVER = "a server"  # The label of a request.
CORDIS = "@deepseek-ai/cordis/"
_NEXT = "nextListener"  # The tracer's stand-in for a waterfall's `next`.
_BLOCKING_WAITS = ("atomicsWait", "spawnSync")
_GUARD_WORK = ("isOwnPort", "refuse", "stackHere")  # It takes up to 10 ms for a connection.
_MODULE_LOADER = "node:internal/modules/"
# Frames that only pass a call along.
_PLUMBING = (CORDIS, "dshlab/", "node:internal/async_local_storage/")


class Slice(NamedTuple):
    start_ms: float
    end_ms: float
    site: int | None  # What held the turn.
    listener: int | None  # The listener whose self time this is.
    plugin: str | None  # Who is charged.
    busy: bool  # The event loop was running code, as opposed to waiting.
    frame: int | None
    call: int | None  # The site of a foreign plugin's service call that is under way.

    @property
    def ms(self) -> float:
        return self.end_ms - self.start_ms


class Ledger:
    def __init__(self, timeline: Timeline, plugins: Sequence[PluginInfo]) -> None:
        self.timeline = timeline
        self.plugins = {plugin.key: plugin for plugin in plugins}
        self._foreign = {plugin.key for plugin in plugins if plugin.is_foreign}
        self._lab = {plugin.key for plugin in plugins if plugin.origin == "lab"}
        self._replaced = {
            plugin.key: {name.rpartition(".")[2] for name in plugin.replaces} for plugin in plugins
        }
        self._is_blocked = self._under(lambda frame: frame.function in _BLOCKING_WAITS)
        self._is_guarding = self._under(
            lambda frame: frame.function in _GUARD_WORK and frame.file.startswith("dshlab/")
        )
        self._has_foreign = self._under(lambda frame: frame.plugin in self._foreign)
        self.is_loading = self._under(lambda frame: frame.file.startswith(_MODULE_LOADER))
        self.responsible = cache(self._responsible)
        self.author = cache(self._author)
        self.listener = cache(self._listener)

    def slices(self, window: tuple[float, float] | None = None) -> list[Slice]:
        """The whole window, without gap or overlap. A sample stands for the time nearest to it."""
        timeline = self.timeline
        hold_starts = [hold.start_ms for hold in timeline.holds]
        sample_ends = [(a.at_ms + b.at_ms) / 2 for a, b in pairwise(timeline.samples)]
        frames = self._sampled_frames()
        background = _OpenCalls(self)
        charged = cache(self._charged)
        slices = []
        first_ms, last_ms = window or (0, timeline.length_ms)
        inner = (at_ms for at_ms in (*hold_starts, *sample_ends) if first_ms < at_ms < last_ms)
        for start_ms, end_ms in pairwise(sorted({first_ms, *inner, last_ms})):
            site = timeline.holds[bisect_right(hold_starts, start_ms) - 1].site
            frame = frames[bisect_right(sample_ends, start_ms)] if frames else None
            call = background.site_at(start_ms)
            plugin, busy = charged(site, frame, call)
            listener = self.listener(site)
            slices.append(Slice(start_ms, end_ms, site, listener, plugin, busy, frame, call))
        return slices

    def stack(self, index: int | None) -> Iterator[Frame]:
        """From the leaf down to the root."""
        while index is not None:
            frame = self.timeline.frames[index]
            yield frame
            index = frame.parent

    def own_stack(self, leaf: int | None) -> list[Frame]:
        """Outermost first, without earlier listeners of the waterfall or frames that only relay."""
        frames = takewhile(lambda frame: not self._is_next(frame), self.stack(leaf))
        return [
            frame
            for frame in reversed(list(frames))
            if frame.parent is not None
            and frame.function != IDLE
            and not frame.file.startswith(_PLUMBING)
        ]

    def lineage(self, index: int | None) -> Iterator[tuple[int, Site]]:
        """A site, then those it runs under."""
        while index is not None:
            site = self.timeline.sites[index]
            yield index, site
            index = site.parent

    def _responsible(self, index: int | None) -> str | None:
        """The nearest foreign plugin in a site's lineage, else the site's own."""
        owners = [site.plugin for _, site in self.lineage(index) if site.plugin not in self._lab]
        return next((key for key in owners if key in self._foreign), None) or next(
            filter(None, owners), None
        )

    def is_foreign(self, key: str | None) -> bool:
        return key in self._foreign

    def is_overlap(self, piece: Slice) -> bool:
        """Stock work while a foreign `apply` was under way. An import cannot ask for any."""
        is_stock = piece.plugin is not None and not self.is_foreign(piece.plugin)
        return is_stock and self._foreign_load(piece.site) == "apply"

    def is_idle(self, piece: Slice) -> bool:
        return piece.frame is None or self.timeline.frames[piece.frame].function == IDLE

    def _under(self, test: Callable[[Frame], bool]) -> list[bool]:
        """For each frame, whether any on its stack passes the test."""
        passes: list[bool] = []
        for frame in self.timeline.frames:
            passes.append((frame.parent is not None and passes[frame.parent]) or test(frame))
        return passes

    def _foreign_load(self, site: int | None) -> str | None:
        """The site's label, if it is the import or the `apply` of a foreign plugin."""
        label = None if site is None else self.timeline.sites[site].label
        return label if label in LOADING and self.is_foreign(self.responsible(site)) else None

    def _is_next(self, frame: Frame) -> bool:
        return frame.function == _NEXT and frame.plugin in self._lab

    def _listener(self, index: int | None) -> int | None:
        """Stock listeners that run inside another listener are part of its self time."""
        listeners = [
            (at, site)
            for at, site in self.lineage(index)
            if site.is_listener and site.plugin not in self._lab
        ]
        foreign = (at for at, site in listeners if site.plugin in self._foreign)
        return next(foreign, listeners[-1][0] if listeners else None)

    def _author(self, leaf: int) -> Frame | None:
        """The innermost foreign frame that asked for this work.

        The search stops at `next()`, and passes over a wrapper that is only calling the very method
        it replaced: that work would be done without it.
        """
        if not self._has_foreign[leaf]:
            return None
        callee = None
        for frame in reversed(self.own_stack(leaf)):
            if frame.plugin in self._foreign:
                if callee not in self._replaced[frame.plugin]:
                    return frame
            elif frame.file:
                callee = frame.function
        return None

    def _charged(
        self, site: int | None, frame: int | None, call: int | None
    ) -> tuple[str | None, bool]:
        holder, calling = self.responsible(site), self.responsible(call)
        if frame is None or self.timeline.frames[frame].function == IDLE:
            return holder, False
        busy = not self._is_blocked[frame]
        if self._is_guarding[frame]:
            return None, busy
        if site is not None and self.timeline.sites[site].label == "tool":
            # A plugin may supply the tool. A call from its listener or route is no part of that.
            is_apart = call is not None and self.timeline.sites[call].parent is not None
            return calling if is_apart else None, busy
        if author := self.author(frame):
            return author.plugin, busy
        if calling and not self.is_foreign(holder) and not self.is_loading[frame]:
            holders = {under.plugin for _, under in self.lineage(site)} - {None}
            if not any(step.plugin in holders for step in self.stack(frame)):
                return calling, busy  # Stock code, continuing a call made in the background.
        if self._foreign_load(site) and not calling and not self._has_foreign[frame]:
            # All plugins start at once, and a stock one does its work whoever is still loading.
            owners = (step.plugin for step in self.own_stack(frame))
            return next(filter(None, owners), holder), busy
        if self.timeline.is_shared and self.is_foreign(holder) and not self._has_foreign[frame]:
            return calling, busy  # It may only be waiting for its turn on the event loop.
        return holder, busy

    def _sampled_frames(self) -> list[int]:
        """A collection has no stack, so it goes with the code that it interrupted."""
        frames = self.timeline.frames

        def next_frame(previous: int, sampled: int) -> int:
            collecting = frames[sampled].function == COLLECTOR and frames[previous].function != IDLE
            return previous if collecting else sampled

        return list(accumulate((sample.frame for sample in self.timeline.samples), next_frame))


class _OpenCalls:
    """Which service call of a foreign plugin is under way, asked at ever later times."""

    def __init__(self, ledger: Ledger) -> None:
        timeline = ledger.timeline
        is_foreign = {  # A request leaves no work for stock code to do.
            site: ledger.is_foreign(ledger.responsible(site))
            and timeline.sites[site].label != SERVER
            for site in {call.site for call in timeline.calls}
        }
        self._coming = [
            (call.start_ms, timeline.length_ms if call.end_ms is None else call.end_ms, call.site)
            for call in reversed(timeline.calls)
            if is_foreign[call.site]
        ]
        self._open: list[tuple[float, float, int]] = []

    def site_at(self, at_ms: float) -> int | None:
        while self._coming and self._coming[-1][0] <= at_ms:
            self._open.append(self._coming.pop())
        while self._open and self._open[-1][1] <= at_ms:
            self._open.pop()
        return self._open[-1][2] if self._open else None

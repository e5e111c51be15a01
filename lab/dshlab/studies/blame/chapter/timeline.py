"""The cold and the warm window on one time axis."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.patches import Patch

from dshlab.studies.blame.analysis.ledger import Ledger
from dshlab.studies.blame.chapter.palette import OTHERS, Key
from dshlab.text import duration, printable

_BINS = 500  # Finer slices than this cannot be seen, and would only swell the page.
_WAITING_OPACITY = 0.35
_MAX_LABEL_CHARACTERS = 34


def draw_timeline(
    axes: Axes, ledgers: Mapping[str, Ledger], keys: Mapping[str | None, Key]
) -> None:
    longest_ms = max(ledger.trace.length_ms for ledger in ledgers.values()) or 1
    bin_ms = longest_ms / _BINS
    for row, ledger in enumerate(ledgers.values()):
        at_ms = 0.0
        for (colour, busy), run in groupby(_dominant(ledger, keys, bin_ms)):
            width_ms = len(list(run)) * bin_ms
            alpha = 1 if busy else _WAITING_OPACITY
            axes.barh(row, width_ms, 0.6, at_ms, color=colour, alpha=alpha, linewidth=0)
            at_ms += width_ms
    labels = [f"{state}\n{duration(ledger.trace.length_ms)}" for state, ledger in ledgers.items()]
    axes.set_yticks(range(len(ledgers)), labels)
    axes.set(xlim=(0, longest_ms * 1.01), xlabel="time since the turn began (ms)")
    axes.invert_yaxis()
    named = [key for key in keys.values() if key.colour != OTHERS]
    handles = [Patch(color=key.colour) for key in named]
    handles += [Patch(color=OTHERS), Patch(color=OTHERS, alpha=_WAITING_OPACITY, linewidth=0)]
    names = [printable(key.name)[:_MAX_LABEL_CHARACTERS] for key in named]
    names += ["everything else", "pale: waiting"]
    axes.figure.legend(handles, names, loc="outside lower center", ncols=2)


def _dominant(
    ledger: Ledger, keys: Mapping[str | None, Key], bin_ms: float
) -> list[tuple[str, bool]]:
    bins: dict[int, Counter[tuple[str, bool]]] = defaultdict(Counter)
    for piece in ledger.slices():
        for index in range(int(piece.start_ms / bin_ms), int(piece.end_ms / bin_ms) + 1):
            overlap_ms = min(piece.end_ms, (index + 1) * bin_ms) - max(
                piece.start_ms, index * bin_ms
            )
            bins[index][keys[piece.plugin].colour, piece.busy] += round(overlap_ms * 1000)
    return [shares.most_common(1)[0][0] for shares in bins.values()]

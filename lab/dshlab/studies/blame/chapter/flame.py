"""A flame graph of one window, with a root for each plugin charged."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from markupsafe import Markup

from dshlab.recorder.ledger import CORDIS, Ledger
from dshlab.studies.blame.chapter.palette import Key
from dshlab.text import duration, printable

_WIDTH, _ROW_HEIGHT, _CHARACTER_WIDTH = 800, 19, 6.7
_MAX_DEPTH, _MIN_WIDTH = 14, 4
_HARNESS_FILL, _WAITING_FILL = "#cfd6dc", "#f1f3f5"
_BOX = Markup(
    '<g><title>{title}</title><rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="18" '
    'fill="{fill}" fill-opacity="{opacity}" stroke="#fff" stroke-width=".5"/>'
    '<text x="{text_x:.1f}" y="{text_y}">{label}</text></g>'
)


@dataclass
class _Box:
    label: str
    title: str
    fill: str
    ms: float = 0
    children: dict[str, "_Box"] = field(default_factory=dict)

    def child(self, identity: str, label: str, title: str, fill: str) -> "_Box":
        return self.children.setdefault(identity, _Box(label, title, fill))


def flame_graph(ledger: Ledger, keys: Mapping[str | None, Key]) -> Markup:
    totals: dict[tuple[str | None, int | None, bool], float] = defaultdict(float)
    for piece in ledger.slices():
        totals[piece.plugin, piece.frame, piece.busy] += piece.ms
    root = _Box("", "", "")
    for (plugin, leaf, busy), ms in totals.items():
        name, colour = keys[plugin]
        path = [root, root.child(name, name, name, colour)]
        for frame in ledger.own_stack(leaf)[:_MAX_DEPTH]:
            fill = keys[frame.plugin].colour if ledger.is_foreign(frame.plugin) else _HARNESS_FILL
            title = frame.describe()
            path.append(path[-1].child(title, frame.function or title, title, fill))
        innermost = next((frame.file for frame in ledger.stack(leaf) if frame.file), "")
        if innermost.startswith(CORDIS):  # Its frames are left out above, but its own time is not.
            path.append(path[-1].child(CORDIS, "(cordis proxies)", "cordis", _HARNESS_FILL))
        if not busy:
            path.append(path[-1].child("", "(waiting)", "waiting", _WAITING_FILL))
        for box in path:
            box.ms += ms
    placed = list(_place(root, 0, 0, _WIDTH / (root.ms or 1)))
    height = _ROW_HEIGHT * (max((depth for depth, _ in placed), default=0) + 1)
    return Markup(
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {} {}" role="img" '
        'aria-label="flame graph" font-family="monospace" font-size="11">{}</svg>'
    ).format(_WIDTH, height, Markup().join(box for _, box in placed))


def _place(parent: _Box, x: float, depth: int, px_per_ms: float) -> Iterator[tuple[int, Markup]]:
    for box in sorted(parent.children.values(), key=lambda box: -box.ms):
        width = box.ms * px_per_ms
        if width < _MIN_WIDTH:
            return
        room = int((width - 6) / _CHARACTER_WIDTH)
        label = printable(box.label)
        label = label if len(label) <= room else f"{label[: room - 1]}…" if room > 2 else ""
        y = depth * _ROW_HEIGHT
        title = f"{printable(box.title)}: {duration(box.ms)}"
        opacity = 1 if box.fill in (_HARNESS_FILL, _WAITING_FILL) else 0.55  # Keeps text legible.
        shape = {"x": x, "y": y, "width": width, "text_x": x + 3, "text_y": y + 13}
        yield depth, _BOX.format(title=title, label=label, fill=box.fill, opacity=opacity, **shape)
        yield from _place(box, x, depth + 1, px_per_ms)
        x += width

"""What an image costs a DeepSeek vision model: a token for each cell of a grid laid over it."""

import math
from functools import lru_cache
from typing import NamedTuple

_PATCH_PX = 14
_CELL_PX = 3 * _PATCH_PX
_MAX_PASSES = 10


class Size(NamedTuple):
    width: int
    height: int

    @property
    def pixels(self) -> int:
        return self.width * self.height

    def with_long_edge(self, edge: int) -> "Size":
        if edge >= max(self):
            return self
        short = max(1, math.floor(edge * min(self) / max(self) + 0.5))
        return Size(edge, short) if self.width >= self.height else Size(short, edge)


class _Grid(NamedTuple):
    max_tokens: int
    min_pixels: int  # A smaller image is enlarged.
    row_step: int  # The older model reads its rows in pairs.
    padding_tokens: int
    max_width_ratio: float

    def tokens(self, size: Size) -> int:
        line, rows = -(-size.width // _CELL_PX) + 1, -(-size.height // _CELL_PX)
        if self.row_step == 1:
            return rows * line + 2
        pairs = -(-rows // 2)
        return 2 * pairs * line + 2 + 2 * (pairs * line % 2)

    def shrunk(self, size: Size, budget: int) -> Size:
        """The largest size of this shape, in whole patches, whose grid fits the budget."""
        aspect, step = size.height / size.width, self.row_step
        columns = math.sqrt((budget - 2) / aspect + 0.25) - 0.5
        rows = columns * aspect
        if columns < 1:
            return Size(_CELL_PX, (budget - 2) // 2 // step * step * _CELL_PX)
        if rows < step:
            return Size(((budget - 2) // step - 1) * _CELL_PX, step * _CELL_PX)
        scale = min(
            int(columns) * _CELL_PX / size.width, int(rows) // step * step * _CELL_PX / size.height
        )
        return Size(*(int(edge * scale / _PATCH_PX) * _PATCH_PX for edge in size))

    def resized(self, size: Size) -> Size:
        size = Size(int(min(size.width, size.height * self.max_width_ratio)), size.height)
        if size.pixels < self.min_pixels:
            scale = math.sqrt(self.min_pixels / size.pixels)
            size = Size(*(int(edge * scale) for edge in size))
        fitted = Size(*(-(-edge // _PATCH_PX) * _PATCH_PX for edge in size))
        budget = self.max_tokens
        while self.tokens(fitted) > self.max_tokens:
            fitted, budget = self.shrunk(size, budget), budget - 1
        return fitted


_GRID_TO_V3 = _Grid(381, 384**2, row_step=2, padding_tokens=3, max_width_ratio=8)
_GRID_FROM_V4 = _Grid(1024, 544**2, row_step=1, padding_tokens=0, max_width_ratio=math.inf)
_MAX_PIXELS_TO_V3 = 640_000
_MAX_EDGE_FROM_V4 = 4096


@lru_cache(maxsize=1024)
def as_sent(size: Size, format_version: int) -> tuple[Size, int]:
    """The size to which the stock adapter reduces an image, and the tokens that it then costs."""
    if format_version >= 4:
        grid, sent = _GRID_FROM_V4, size
        if grid.tokens(size) > grid.max_tokens:
            shrunk = grid.shrunk(size, grid.max_tokens)
            sent = size.with_long_edge(shrunk.width if size.width >= size.height else shrunk.height)
        if max(sent) > _MAX_EDGE_FROM_V4:
            sent = size.with_long_edge(_MAX_EDGE_FROM_V4)
    else:
        grid = _GRID_TO_V3
        sent = size.with_long_edge(int(max(size) * math.sqrt(_MAX_PIXELS_TO_V3 / size.pixels)))
        while sent.pixels > _MAX_PIXELS_TO_V3:
            sent = size.with_long_edge(max(sent) - 1)
    seen = sent
    for _ in range(_MAX_PASSES):  # The model resizes until the size stays the same.
        seen = grid.resized(seen)
    return sent, grid.tokens(seen) + grid.padding_tokens
